//go:build linux

package stall

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

const (
	mostStalled = 5
	// minReclaimRate is in pages scanned for each second of stall. Reclaim that is
	// at work looks at a hundred times as many; below it, the tasks were asleep.
	minReclaimRate = 1000
)

// survey holds the counters that may explain a stall: those of the watched
// cgroup, its ancestors and its subtree, or of all cgroups for the host.
type survey struct {
	sample
	byID map[uint64]counters
	// partial says that cgroups were left out at the limit.
	partial bool
	// hostScans is for the host alone.
	hostScans optional.Value[uint64]
}

type counters struct {
	path                   string
	stalled, throttled     time.Duration
	high, scans, limitHits cgroup.Count
	hasHigh, hasLimit      bool
	// unread says that its pressure could not be read.
	unread bool
	// aboveHigh shows throttling where no event does: one sleep can last two seconds.
	aboveHigh bool
}

func (s *survey) has(path string) bool {
	for _, c := range s.byID {
		if c.path == path {
			return true
		}
	}
	return false
}

// baselineOf lets a new cgroup start from zero. One that a partial survey lacks may be
// old, and must not be charged with its whole life.
func (s *survey) baselineOf(id uint64) (counters, bool) {
	c, surveyed := s.byID[id]
	return c, surveyed || !s.partial
}

// filesFor returns what a survey reads.
func filesFor(resource psi.Resource) (selection cgroup.Selection) {
	selection.Pressure[resource] = true
	switch resource {
	case psi.Memory:
		selection.Files = cgroup.MemoryEvents | cgroup.MemoryStatFile | cgroup.MemoryCurrent | cgroup.MemoryHigh | cgroup.MemoryMax
	case psi.CPU:
		selection.Files = cgroup.CPUStat
	}
	return selection
}

func countersOf(group *cgroup.Cgroup, trigger *Trigger) counters {
	memory := &group.Memory
	stalled, isRead := totalOf(group.Pressure[trigger.Resource], trigger)
	c := counters{
		path:      group.Path,
		stalled:   stalled,
		unread:    !isRead,
		throttled: time.Duration(group.CPU.Throttling.OrZero().ThrottledMicros) * time.Microsecond,
		scans:     memory.Scans,
		hasHigh:   memory.High.Present(),
		hasLimit:  memory.Limit.Present(),
		aboveHigh: memory.High.Present() && memory.Usage.OrZero() > memory.High.OrZero(),
	}
	if len(memory.Events) > 0 {
		c.high, c.limitHits = optional.Of(memory.Event("high")), optional.Of(memory.Event("max"))
	}
	return c
}

func totalOf(pressure psi.Pressure, trigger *Trigger) (time.Duration, bool) {
	line := pressure.Some
	if trigger.Full {
		line = pressure.Full
	}
	return time.Duration(line.OrZero().TotalMicros) * time.Microsecond, line.Present()
}

func rise(now, before cgroup.Count) uint64 {
	return now.OrZero() - min(before.OrZero(), now.OrZero())
}

// explain compares two surveys of the cgroup at watched, or of the host for "".
// It judges by the most stalled cgroup first: on a busy host there is always
// some reclaim, and some quota that throttles.
func explain(resource psi.Resource, watched string, before, now *survey) Evidence {
	var shares []Share
	for id, c := range now.byID {
		earlier, ok := before.baselineOf(id)
		if stalled := c.stalled - earlier.stalled; ok && !earlier.unread && stalled > 0 && c.path != watched && cgroup.IsWithin(c.path, watched) {
			shares = append(shares, Share{c.path, stalled})
		}
	}
	shares = rank(shares)
	var evidence Evidence
	if len(shares) > 0 {
		evidence = judge(resource, shares[0], before, now)
	}
	if evidence.Cause == "" {
		evidence = judge(resource, Share{watched, now.stalled - before.stalled}, before, now)
	}
	evidence.MostStalled = shares
	return evidence
}

// judge explains the stall of one cgroup, or of the host, by its own branch.
func judge(resource psi.Resource, stall Share, before, now *survey) (evidence Evidence) {
	var throttled time.Duration
	var limitHits uint64
	var aboveHigh bool
	// These counters cover subtrees, so the largest is taken, not the sum.
	keepMost := func(most *cgroup.Count, now, before cgroup.Count) {
		if now.Present() {
			*most = optional.Of(max(most.OrZero(), rise(now, before)))
		}
	}
	for id, c := range now.byID {
		inside := cgroup.IsWithin(c.path, stall.Cgroup)
		earlier, ok := before.baselineOf(id)
		if !ok || !inside && !cgroup.IsWithin(stall.Cgroup, c.path) {
			continue
		}
		throttled += max(c.throttled-earlier.throttled, 0)
		aboveHigh = aboveHigh || c.aboveHigh
		if inside {
			keepMost(&evidence.Scans, c.scans, earlier.scans)
		}
		// An ancestor's events include its other children's, so they count only where it has that limit.
		if inside || c.hasHigh {
			keepMost(&evidence.HighEvents, c.high, earlier.high)
		}
		if inside || c.hasLimit {
			limitHits = max(limitHits, rise(c.limitHits, earlier.limitHits))
		}
	}
	if stall.Cgroup == "" {
		keepMost(&evidence.Scans, now.hostScans, before.hostScans)
	}

	switch scans := evidence.Scans.OrZero(); {
	case resource == psi.CPU && len(now.byID) > 0:
		evidence.Cause, evidence.Throttled = CPUContention, optional.Of(throttled)
		if throttled > 0 && throttled >= stall.Stalled/2 {
			evidence.Cause = CPUQuota
		}
	case resource != psi.Memory:
	case (aboveHigh || evidence.HighEvents.OrZero() > 0) && float64(scans) < minReclaimRate*stall.Stalled.Seconds():
		evidence.Cause = MemoryHigh
	case scans > 0 || limitHits > 0:
		evidence.Cause = Reclaim
	}
	return evidence
}

// rank leaves out a cgroup that mostly repeats one of its children.
func rank(shares []Share) []Share {
	mostOfAChild := make(map[string]time.Duration)
	for _, share := range shares {
		parent := path.Dir(share.Cgroup)
		mostOfAChild[parent] = max(mostOfAChild[parent], share.Stalled)
	}
	shares = slices.DeleteFunc(shares, func(share Share) bool { return 2*mostOfAChild[share.Cgroup] >= share.Stalled })
	slices.SortFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(b.Stalled, a.Stalled), cmp.Compare(a.Cgroup, b.Cgroup))
	})
	return slices.Clone(shares[:min(len(shares), mostStalled)])
}
