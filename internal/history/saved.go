//go:build linux

package history

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kernelwatch/kernelwatch/internal/process"
)

// maxSavedEntries bounds the lists and the processes in them, of which each takes about 400 bytes to encode.
const maxSavedEntries = 10_000

// Lists has the lists of processes by the id of their cgroup, and the host's under 0. They are all that
// explains a leak of hours or days, so they are kept across a restart, and their fields are a stored format.
type Lists map[uint64][]ProcessList

// SaveLists returns a copy of the lists of each domain whose demand has moved. At the bound, the fullest domains come first.
func (h *History) SaveLists() Lists {
	h.mu.Lock()
	defer h.mu.Unlock()
	fill := func(d *domain) float64 {
		return float64(d.past.Processes[len(d.past.Processes)-1].Demand()) / float64(max(d.past.Domain.Limit(), 1))
	}
	moved := slices.DeleteFunc(slices.Collect(maps.Values(h.domains)), func(d *domain) bool { return d.endedAt != 0 || len(d.past.Processes) < 2 })
	slices.SortFunc(moved, func(a, b *domain) int { return cmp.Compare(fill(b), fill(a)) })
	all, entries := make(Lists), 0
	maps.Copy(all, h.restored)
	for _, d := range moved {
		for _, list := range d.past.Processes {
			entries += 1 + len(list.Largest)
		}
		if entries > maxSavedEntries {
			break
		}
		all[d.ID] = slices.Clone(d.past.Processes)
	}
	return all
}

// RestoreLists takes lists that were saved in this boot. It must come before Run.
func (h *History) RestoreLists(all Lists) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.domains[""].past.Processes, h.domains[""].isRestored = all[0], true
	h.restored = maps.Clone(all)
	delete(h.restored, 0)
}

// checkRestored drops the lists of an earlier run unless the domain's processes now follow on from them.
func (s *sampler) checkRestored(d *domain, now []process.Footprint) {
	if !d.isRestored {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.isRestored = false; !followsOn(d.past.Processes, &d.last, now, d.Limit()/10) {
		d.past.Processes = nil
	}
}

// followsOn reports whether no large process has ended since the lists, and the demand has not jumped.
// Either would be taken for a part of the earlier rise. large is the size in bytes from which either counts.
func followsOn(lists []ProcessList, next *Sample, now []process.Footprint, large uint64) bool {
	if len(lists) < 2 {
		return false
	}
	before, last := &lists[len(lists)-2], &lists[len(lists)-1]
	for _, p := range last.Largest {
		if p.Held() >= large && !slices.ContainsFunc(now, func(q process.Footprint) bool { return q.PID == p.PID && q.Started == p.Started }) {
			return false
		}
	}
	// A leak may have gone on at its last pace.
	pace := max(float64(last.Demand())-float64(before.Demand()), 0) / float64(max(last.At-before.At, 1))
	rise := float64(next.Demand()) - float64(last.Demand())
	return rise > -float64(large) && rise < float64(large)+pace*float64(next.At-last.At)
}
