//go:build linux

package explain

import (
	"time"

	"github.com/kernelwatch/kernelwatch/internal/oom"
)

// blameBesideStep reports whether the last grower of a long, steady rise took its memory in one step, and so is not
// what leaks. It then blames the process that added more, or else the step itself.
func (a *analysis) blameBesideStep(grower *member, c *change) bool {
	if c.shape != oom.SteadyGrowth || c.over <= a.window {
		return false
	}
	step, found := a.stepOf(grower, c.over)
	if !found {
		return false
	}
	added := a.growthOver(c.over).added
	most := grower
	for i := range a.members {
		if m := &a.members[i]; added[m].OrZero() > max(added[most].OrZero(), step.bytes, c.bytes/3) {
			most = m
		}
	}
	if most != grower {
		step, found = a.stepOf(most, c.over)
	}
	cause := &a.Explanation.Cause
	if found {
		cause.Bytes, cause.Over = uint64(step.bytes), step.over
	} else {
		cause.Bytes, cause.Over = uint64(min(added[most].OrZero(), c.bytes)), min(c.over, a.at-most.Started)
	}
	a.add(oom.SteadyGrowth, !found)
	a.blame(most)
	return true
}

// stepOf finds two thirds of a process's growth between one list and the next, or those a few seconds after that.
// A list is taken whenever the demand has moved, so a leak is spread over many. With few lists it finds nothing.
func (a *analysis) stepOf(m *member, span time.Duration) (_ rise, found bool) {
	const minPoints = 5
	var own curve
	lists := a.listsFrom(a.at - span)
	for i := range lists {
		if p, listed := m.in(&lists[i]); listed || m.Started > lists[i].At {
			own = append(own, point{a.at - lists[i].At, int64(p.Held())})
		}
	}
	if own = append(own, point{0, int64(m.Held())}); len(own) < minPoints || own.gain() <= 0 {
		return rise{}, false
	}
	for from := range len(own) - 1 {
		to := from + 1
		for to+1 < len(own) && own[from+1].before-own[to+1].before < steadyTime {
			to++
		}
		if bytes := own[to].bytes - own[from].bytes; bytes >= own.gain()/3*2 {
			return rise{bytes: bytes, over: min(own[from].before, a.at-m.Started) - own[to].before}, true
		}
	}
	return rise{}, false
}
