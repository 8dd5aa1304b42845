//go:build linux

package history

import (
	"maps"
	"slices"
)

// Lists has the lists of processes by the id of their cgroup, and the host's under 0. They are all that
// explains a leak of hours or days, so they are kept across a restart, and their fields are a stored format.
type Lists map[uint64][]ProcessList

// SaveLists returns a copy of the lists of each domain whose demand has moved.
func (h *History) SaveLists() Lists {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make(Lists)
	maps.Copy(all, h.restored)
	for _, d := range h.domains {
		if d.endedAt == 0 && len(d.past.Processes) > 1 {
			all[d.ID] = slices.Clone(d.past.Processes)
		}
	}
	return all
}

// RestoreLists takes lists that were saved in this boot. It must come before Run.
func (h *History) RestoreLists(all Lists) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.domains[""].past.Processes, h.restored = all[0], maps.Clone(all)
	delete(h.restored, 0)
}
