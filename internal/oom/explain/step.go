//go:build linux

package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/oom"
)

// blameBesideStep takes the process that added most at the end of a long, steady rise. It reports whether that took its
// memory in one step, and so is not what leaks. It then blames a process that steadily added more, or else the step itself.
func (a *analysis) blameBesideStep(last *member, c *change) bool {
	if c.shape != oom.SteadyGrowth || c.over <= a.window {
		return false
	}
	own := a.heldOver(last, c.over)
	blamed, found := own.step(a.at - last.Started)
	// If it made nearly all of the rise, the step is only its warm-up before a leak of its own.
	if !found || own.gain() > c.bytes/4*3 {
		return false
	}
	culprit := last
	for i := range a.members {
		m := &a.members[i]
		own = a.heldOver(m, c.over)
		if _, stepped := own.step(a.at - m.Started); !stepped && own.gain() > max(blamed.bytes, c.bytes/3) && own.isSteady(a.scale) {
			culprit, blamed = m, rise{shape: oom.SteadyGrowth, bytes: min(own.gain(), c.bytes), over: min(c.over, a.at-m.Started)}
		}
	}
	a.Explanation.Cause.Bytes, a.Explanation.Cause.Over = uint64(blamed.bytes), blamed.over
	a.add(blamed.shape, blamed.shape != "")
	a.blame(culprit)
	return true
}

// heldOver returns what a process held in each list of a span. A forked one does not start from nothing.
func (a *analysis) heldOver(m *member, span time.Duration) (own curve) {
	lists := a.listsFrom(a.at - span)
	for i := range lists {
		if p, listed := m.in(&lists[i]); listed || !m.Forked && m.Started > lists[i].At {
			own = append(own, point{a.at - lists[i].At, int64(p.Held())})
		}
	}
	return append(own, point{0, int64(m.Held())})
}

// step finds a rise that made two thirds of a process's gain, and was not freed again. It may take at most
// a quarter of the curve's time, or of the process's age if that is less.
// A list is taken whenever the demand has moved, so a leak is spread over many, and a step over one or two.
func (c curve) step(age time.Duration) (_ rise, found bool) {
	const minPoints, maxIntervals = 5, 2
	if len(c) < minPoints || c.gain() <= 0 {
		return rise{}, false
	}
	for intervals := 1; intervals <= maxIntervals; intervals++ {
		for from := range len(c) - intervals {
			to := from + intervals
			for to+1 < len(c) && c[from+1].before-c[to+1].before < steadyTime {
				to++
			}
			stayed := slices.MinFunc(c[to:], func(a, b point) int { return cmp.Compare(a.bytes, b.bytes) })
			r := rise{bytes: stayed.bytes - c[from].bytes, over: min(c[from].before, age) - c[to].before}
			if r.bytes >= c.gain()/3*2 && r.over > 0 && r.over <= min(c[0].before, age)/4 {
				if r.over < steadyTime {
					r.shape = oom.Spike
				}
				return r, true
			}
		}
	}
	return rise{}, false
}
