package process

import (
	"time"

	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Footprint is the memory of one process, in bytes. Its name is clean, its cgroup not yet.
type Footprint struct {
	// ParentPID is 0 where it is unknown.
	PID, ParentPID int
	Name, Cgroup   string
	// Program is left out of the saved lists, since the next run may not be allowed to export it.
	Program Program `json:"-"`
	// Started is counted from boot, in whole ticks.
	Started time.Duration
	// Forked says that it has not called exec, so Anon and Swap include what it shares with its parent.
	Forked bool
	// Anon and Shmem are parts of Resident. Swap and HugePages are not.
	Resident, Anon, Shmem, Swap, HugePages uint64
	// Faults counts its minor page faults.
	Faults uint64
	// Written is what it and its reaped children have passed to write. Only BPF knows it.
	Written optional.Value[uint64]
}

// Held is its anonymous memory, whether resident or in swap.
func (f *Footprint) Held() uint64 {
	return f.Anon + f.Swap
}
