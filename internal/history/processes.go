//go:build linux

package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

const (
	maxListedProcesses = 1 << 14
	// A list keeps more processes than a record names, since the smaller may grow.
	keptProcesses = 24
	// A domain is listed again once its demand has moved by a twentieth of its limit. Below half the limit, this long must have passed too.
	listInterval = 10 * time.Second
	// maxLists bounds the lists in the window, and again those from before it.
	maxLists = 8
	// processesPerTick bounds the cost of the lists.
	processesPerTick = 100
)

// ProcessList is the processes of a cgroup, or of the host, that held the most at one time.
type ProcessList struct {
	// Sample is the domain at that time.
	Sample
	Largest []process.Footprint
	// Floor is the most that any other process held.
	Floor uint64
}

// Processes returns the processes, those that hold the most first. They are not visible where a namespace hides them.
func (r *Reader) Processes(path string) (_ []process.Footprint, visible bool) {
	pids, visible := r.pidsOf(path)
	if !visible {
		return nil, false
	}
	return r.table.Footprints(pids, keptProcesses), true
}

func (r *Reader) pidsOf(path string) (pids []int, visible bool) {
	if path != "" {
		return r.index.PIDs(&r.files, path, maxListedProcesses)
	}
	if !r.host.HasGlobalPIDs() {
		return nil, false
	}
	if pids, _ = r.host.PIDs(&r.files); len(pids) > maxListedProcesses {
		return nil, true
	}
	return pids, true
}

// listProcesses lists the domains that have waited longest, so that the growth of their processes can be measured.
func (s *sampler) listProcesses(domains []*domain) {
	s.processBudget = min(s.processBudget+processesPerTick, processesPerTick)
	due := slices.DeleteFunc(domains, func(d *domain) bool { return !d.needsList(s.Window) })
	slices.SortFunc(due, func(a, b *domain) int {
		return cmp.Or(cmp.Compare(a.listed.At, b.listed.At), cmp.Compare(b.Path, a.Path))
	})
	for _, d := range due {
		if s.processBudget <= 0 {
			return
		}
		all, visible := s.reader.Processes(d.Path)
		s.processBudget -= len(all) + 1
		d.listed = d.last
		s.checkRestored(d, all)
		if !visible {
			continue
		}
		list := ProcessList{Sample: d.last, Largest: slices.Clone(all[:min(len(all), keptProcesses)])}
		if len(all) > keptProcesses {
			list.Floor = max(all[keptProcesses].Held(), 1)
		}
		// A list that a kill has overtaken must not pass for one from before it.
		list.At = host.BootClock.Now()
		s.mu.Lock()
		d.past.Processes = addList(d.past.Processes, list, s.Window)
		s.mu.Unlock()
	}
}

func (d *domain) needsList(window time.Duration) bool {
	before, now, limit, age := d.listed.Demand(), d.last.Demand(), d.Limit(), d.last.At-d.listed.At
	switch {
	case d.last.Kinds == nil && d.lastStat.Kinds != nil: // its reading was put off
		return false
	case d.listed.At == 0, d.isNearlyFull(now) && age >= max(window/2, listInterval):
		return true
	default: // one that used nearly nothing is listed as soon as it grows
		return max(before, now)-min(before, now) >= limit/20 && (age >= listInterval || max(before, now) >= limit/2 || before < limit/20)
	}
}

// addList keeps the last list from before the window, since the demand had not moved after it. Of those
// before that, it keeps the steps by which the demand rose for good: they show a leak of hours or days.
func addList(lists []ProcessList, next ProcessList, window time.Duration) []ProcessList {
	lists = append(lists, next)
	old := max(slices.IndexFunc(lists, func(l ProcessList) bool { return next.At-l.At <= window })-1, 0)
	lowest := lists[old].Demand()
	for i := old - 1; i >= 0; i-- {
		if lists[i].Demand() >= lowest {
			lists, old = slices.Delete(lists, i, i+1), old-1
		} else {
			lowest = lists[i].Demand()
		}
	}
	if len(lists)-old > maxLists {
		lists = deleteSmallestStep(lists, old, len(lists)-1)
	}
	for ; old > maxLists; old-- {
		lists = deleteSmallestStep(lists, 0, old)
	}
	return lists
}

// deleteSmallestStep deletes the list between first and last whose neighbors are closest in demand.
func deleteSmallestStep(lists []ProcessList, first, last int) []ProcessList {
	step := func(i int) uint64 {
		a, b, c := lists[i-1].Demand(), lists[i].Demand(), lists[i+1].Demand()
		return max(a, b, c) - min(a, b, c)
	}
	smallest := first + 1
	for i := first + 2; i < last; i++ {
		if step(i) < step(smallest) {
			smallest = i
		}
	}
	return slices.Delete(lists, smallest, smallest+1)
}
