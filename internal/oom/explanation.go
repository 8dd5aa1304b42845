package oom

import (
	"time"

	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Explanation is what led to a kill, as far as it is known. Sizes are in bytes.
type Explanation struct {
	// History is oldest first, and ends at the kill where its usage is known.
	History []Moment
	// Refaulted is what was evicted and needed again in the window.
	Refaulted optional.Value[uint64]
	// Top is largest first.
	Top []Process
	// Growth is set with a finding of Spike or SteadyGrowth.
	Growth Growth
	// Neighbor is the process behind that finding.
	Neighbor optional.Value[Process]
	Findings []Finding
}

// Moment is a domain at one time.
type Moment struct {
	// Before is how long before the kill.
	Before time.Duration
	Usage  uint64
	// Stall is the time in which some task stalled on memory, since the Moment before.
	Stall optional.Value[time.Duration]
}

// Process is one of a domain's processes. Its name is clean, its cgroup not yet.
type Process struct {
	PID          int
	Name, Cgroup string
	Resident     uint64
	// Growth is the change of Resident in the window.
	Growth optional.Value[int64]
	// Young began in the window, so its Growth includes what it shares with its parent.
	Young bool
}

// Growth is a rise of a domain's usage that ends at the kill.
type Growth struct {
	Bytes uint64
	Over  time.Duration
}

// Finding is a word for what the evidence shows. The values are public.
type Finding string

// The findings; docs/kills.md gives the rule for each.
const (
	Spike         Finding = "spike"
	SteadyGrowth  Finding = "steady_growth"
	Thrashing     Finding = "thrashing"
	Shmem         Finding = "shmem"
	KernelMemory  Finding = "kernel_memory"
	SwapFull      Finding = "swap_full"
	Neighbor      Finding = "neighbor"
	ParentLimit   Finding = "parent_limit"
	LimitLowered  Finding = "limit_lowered"
	HostExhausted Finding = "host_exhausted"
)
