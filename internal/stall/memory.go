//go:build linux

package stall

import (
	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

func (o *observation) judgeMemory(victim string) *verdict {
	counters := o.rises[psi.Memory]
	v := new(verdict)
	// These counters cover subtrees, so the largest is taken, not the sum.
	keepMost := func(most *cgroup.Count, rise cgroup.Count) {
		if rise.Present() {
			*most = optional.Of(max(most.OrZero(), rise.OrZero()))
		}
	}
	for cgroupPath, rise := range counters {
		inside := cgroup.IsWithin(cgroupPath, victim) && (cgroupPath != "" || victim == "")
		if inside {
			keepMost(&v.Scans, rise.Scans)
		}
		// An ancestor's events include its other children's, so they count only where it has that limit.
		if inside || rise.High.Present() && cgroup.IsWithin(victim, cgroupPath) {
			keepMost(&v.HighEvents, rise.HighEvents)
		}
	}
	high := counters.limitReached(victim, func(c *history.Counters) (_, _ cgroup.Count) { return c.High, c.HighEvents })
	maximum := counters.limitReached(victim, func(c *history.Counters) (_, _ cgroup.Count) { return c.Max, c.LimitHits })
	hostScans := counters.of("").Scans
	// The kernel counts a hit of the limit when reclaim begins, and with slow swap that can be before the observation.
	if maximum == nil && hostScans == optional.Of[uint64](0) {
		maximum = counters.limitReached(victim, func(c *history.Counters) (_, events cgroup.Count) {
			if c.Scans.OrZero() > 0 && c.Usage.OrZero() >= c.Max.OrZero()/10*9 && c.Max.Present() {
				events = c.Scans
			}
			return c.Max, events
		})
	}
	switch {
	case high != nil:
		v.Cause, v.Limit.Cgroup, v.LimitSize = MemoryHigh, high.Path, float64(high.High.OrZero())
	case maximum != nil:
		v.Cause, v.Limit.Cgroup, v.LimitSize = MemoryLimit, maximum.Path, float64(maximum.Max.OrZero())
	case hostScans.OrZero() > 0 || v.Scans.OrZero() > 0:
		v.Cause = Reclaim
	default:
		return v
	}
	// Reclaim without the host's is a write to memory.reclaim.
	ofHost := v.Cause == Reclaim && (hostScans.OrZero() > 0 || !hostScans.Present())
	if ofHost || v.Cause != Reclaim && isShared(v.Limit.Cgroup, victim) {
		grown := o.growthIn(v.Limit.Cgroup, uint64(v.LimitSize))
		v.own, v.Culprits = o.blame(victim, grown)
		for i := range v.Culprits {
			v.Culprits[i].Grew = uint64(v.Culprits[i].Share * grown.total())
		}
	}
	return v
}

// limitReached returns the cgroup on the victim's branch whose own limit of one kind was reached most often, or nil.
func (r rises) limitReached(victim string, kind func(*history.Counters) (limit, events cgroup.Count)) (reached *history.Counters) {
	own := r.withoutChildren("/", func(c *history.Counters) float64 {
		_, events := kind(c)
		return float64(events.OrZero())
	})
	var most float64
	for cgroupPath, rise := range r {
		limit, _ := kind(rise)
		if !limit.Present() || !onBranch(cgroupPath, victim) {
			continue
		}
		// An ancestor's events may be those of a child that was not read. A limit below the victim counts only if that cgroup stalled.
		if isShared(cgroupPath, victim) && rise.Usage.OrZero() < limit.OrZero()/10*8 ||
			!isShared(cgroupPath, victim) && !rise.StallUnknown && rise.Stalled < r.of(victim).Stalled/4 {
			continue
		}
		events := own[cgroupPath]
		// Above memory.high one sleep can last two seconds, with no event.
		if events < 1 && rise.Usage.OrZero() > limit.OrZero() {
			events = 1
		}
		if events > most || events == most && reached != nil && len(cgroupPath) > len(reached.Path) {
			reached, most = rise, events
		}
	}
	return reached
}
