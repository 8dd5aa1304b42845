// Package forecast says when a cgroup or the host is on course to run out of
// memory. It reads nothing: it is given samples, about one a second.
//
// A trend keeps one domain's past at time scales from seconds to days, and looks
// for steady climbs in it. A Warner decides which of them are announced.
package forecast

import (
	"math"
	"slices"
)

const (
	// A climb is due when the time left is this share of its age. A leak must be announced
	// with half its age still to go, and all that levels off before then gives no false warning.
	dueShare = 0.6
	// A slow climb is due later, with so many seconds left, or with that share of its age if that is more.
	dueSeconds, slowDueShare = 80 * 60, 1. / 8
	// minLifetime is the seconds from start to limit below which a climb is taken for a program's start, or a spike.
	minLifetime = 50
	// relieved is the share of the capacity below which a kill has had its effect.
	relieved = 0.9
)

// trend follows the demand of one domain. Sizes are bytes, and times seconds.
type trend struct {
	levels levels
	// open is the bucket that is being filled. The first began at origin.
	open   bucket
	origin float64
	gaps   gaps

	// These are of the last sample. capacity is 0 before the first.
	now, demand, capacity float64

	// climbs has at most two for each tier, and none in a calm domain.
	climbs []climb
	peaks  peaks
	// ranOut says that there was a kill, and that the demand has not been relieved since.
	ranOut bool
}

// outlook is what one climb foretells.
type outlook struct {
	timeLeft, rate float64
	// The climb has gone on for age, and has added rise.
	age, rise float64
	// floor is that of the climb.
	floor float64
	// due says that it is time for a warning, and usual that the demand has come back from such a height before.
	due, usual bool
}

// observe takes the next sample, and reports whether the past was forgotten. It is after a
// kill, so that each round of a crash loop is a leak of its own, and its end is no usual peak.
func (t *trend) observe(now, demand, capacity float64) (anew bool) {
	sampled := bucket{levelOf(demand), levelOf(demand)}
	if anew = t.capacity == 0 || now < t.now || now-t.now > MaxGap.Seconds() || t.ranOut && demand < relieved*min(capacity, t.capacity); anew {
		// Samples come on whole seconds, and must not waver between two buckets.
		*t = trend{origin: now - 0.5, open: sampled, now: now, demand: demand}
	}
	t.capacity, t.gaps = capacity, t.gaps.extend(t.now, now)
	for end := t.origin + float64(t.levels.closed+1)*baseWidth; end <= now; end += baseWidth {
		t.closeBucket(end)
		// Where samples are missing, the demand is taken to have moved evenly.
		between := levelOf(t.demand + (demand-t.demand)*min((end+baseWidth/2-t.now)/(now-t.now), 1))
		t.open = bucket{between, between}
	}
	t.now, t.demand, t.open = now, demand, t.open.join(sampled)

	t.climbs = slices.DeleteFunc(t.climbs, func(c climb) bool { return demand < c.floor })
	for i := range t.climbs {
		t.climbs[i].reached = max(t.climbs[i].reached, demand)
	}
	t.peaks.observe(now, demand, capacity)
	t.peaks.climbed = t.peaks.climbed || len(t.climbs) > 0
	return anew
}

func (t *trend) closeBucket(end float64) {
	changed := t.levels.add(t.open)
	t.climbs = slices.DeleteFunc(t.climbs, func(c climb) bool { return c.tier < changed })
	for tier := range changed {
		past := t.levels.of(tier)
		// Most domains are calm or far from their limit, and cost no more than this.
		if all := extremes(past); !isLargeRise(all.low.bytes(), all.high.bytes(), t.capacity) {
			continue
		}
		for _, ofTroughs := range []bool{false, true} {
			if c, found := findClimb(past, t.gaps, math.Ldexp(baseWidth, tier), end, t.capacity, ofTroughs); found {
				c.tier = tier
				t.climbs = append(t.climbs, c)
			}
		}
	}
	if len(t.climbs) == 0 {
		t.climbs = nil
	}
}

// outlook returns that of the most telling climb. There is none while the limit is more than twice as far as is due.
func (t *trend) outlook() (best outlook, found bool) {
	for i := range t.climbs {
		c := &t.climbs[i]
		size := c.sizeAt(t.now)
		o := outlook{timeLeft: max(t.capacity-size, 0) / c.rate, rate: c.rate, age: t.now - c.began, rise: size - c.start, floor: c.floor}
		// The rise, and not the age, leaves out any calm before the climb.
		climbing := min(o.age, o.rise/c.rate)
		// A leak in steps may take its last step early.
		horizon := min(dueShare*climbing+baseWidth+min(c.lead/c.rate, climbing/10), max(dueSeconds, slowDueShare*climbing))
		if o.timeLeft > 2*horizon {
			continue
		}
		o.usual = t.peaks.explain(c, t.now, t.capacity)
		o.due = o.timeLeft <= horizon && climbing >= minSeconds && climbing+o.timeLeft >= minLifetime && !o.usual
		if !found || o.isBetterThan(&best) {
			best, found = o, true
		}
	}
	return best, found
}

// isBetterThan prefers the longer climb, which is more exact, unless the other shows that things have sped up.
func (o *outlook) isBetterThan(other *outlook) bool {
	switch {
	case o.due != other.due:
		return o.due
	case o.timeLeft < other.timeLeft/2 || other.timeLeft < o.timeLeft/2:
		return o.timeLeft < other.timeLeft
	default:
		return o.age > other.age
	}
}
