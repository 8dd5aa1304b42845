//go:build linux

package cgroup

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
)

// Processes returns the pids in a subtree of the last scan's mounts, as far as they are known.
func (t *Tree) Processes(top string) []int {
	pids, _ := t.mounts.Processes(&t.reader, top, maxWalk)
	return pids
}

// Processes returns the pids in a subtree, or none if there are more than limit. They are
// not visible outside the host's pid namespace: a cgroup lists them as the reader's has them.
func (m *Mounts) Processes(reader *kernelfile.Reader, top string, limit int) (pids []int, visible bool) {
	if !host.InInitial(host.PIDNamespace) {
		return nil, false
	}
	_ = walker{
		reader:    reader,
		hierarchy: m.primary(),
		enter:     func(string) bool { return len(pids) <= limit },
		visit: func(path string, _ uint64, _ kernelfile.Dir) {
			members, _ := os.ReadFile(m.MemoryDir(path) + "/cgroup.procs") // it may have gone
			for member := range strings.FieldsSeq(string(members)) {
				if pid, err := strconv.Atoi(member); err == nil {
					pids = append(pids, pid)
				}
			}
		},
	}.walk(top)
	if len(pids) > limit {
		return nil, true
	}
	slices.Sort(pids)
	return slices.Compact(pids), true // v1 lists a process wherever it has a thread
}
