//go:build linux

package receiver

import (
	"slices"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
)

// waitingCgroups are the readings that the last scrape left out for want of a pod's names.
type waitingCgroups []cgroup.Cgroup

// exchange keeps the readings that are not ready. One that was kept before is
// given back if its cgroup has ended meanwhile: those were its last values.
func (w *waitingCgroups) exchange(groups []cgroup.Cgroup, ready func(path string) bool) []cgroup.Cgroup {
	kept, ended := *w, make(map[string]bool, len(*w))
	for i := range kept {
		ended[kept[i].Path] = true
	}
	*w = nil
	groups = slices.DeleteFunc(groups, func(group cgroup.Cgroup) bool {
		delete(ended, group.Path)
		waits := !ready(group.Path)
		if waits {
			*w = append(*w, group)
		}
		return waits
	})
	return append(groups, slices.DeleteFunc(kept, func(group cgroup.Cgroup) bool { return !ended[group.Path] })...)
}
