//go:build linux

package process

import (
	"context"
	"syscall"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Exit is the end of a process. Its Description has no executable or command line.
type Exit struct {
	PID int
	Description
	// With BPF, Time and Created need ExitOptions.Events.
	Time   time.Time
	Status syscall.WaitStatus
	// Created is absent where the process was gone before /proc could be read.
	Created  optional.Value[time.Time]
	Lifetime optional.Value[time.Duration]
	// Used and PeakResident need BPF. Used leaves out reaped children.
	Used         Counters
	PeakResident optional.Value[uint64]

	// started is since boot, or 0 where unknown. It is exact where there is a last reading.
	started time.Duration
	last    *lastReading
}

// Clone returns a copy that outlasts the call to Exited.
func (e *Exit) Clone() *Exit {
	clone := *e
	if e.last != nil {
		clone.last = new(*e.last)
	}
	return &clone
}

// lastReading is a process as BPF saw it being freed.
type lastReading struct {
	group  taskGroup
	leader tasksUsage
}

// lostExits is the item under which exits that were dropped are counted.
const lostExits = "process_exits"

// ExitOptions say what an ExitWatcher must find out, and where it goes.
type ExitOptions struct {
	// Events asks for each exit soon, with its time and its parent.
	Events bool
	// Names asks for each exit's Description, which BPF gives anyway.
	Names bool
	// RunQueue asks for the main thread's run-queue time.
	RunQueue bool

	// Exited is called by Run. It must not block, and must clone an Exit to keep it.
	Exited func(*Exit)
	Health health.Reporter
}

// ExitWatcher sees processes end.
type ExitWatcher interface {
	// Run passes exits on until ctx ends, and then closes the watcher.
	Run(ctx context.Context)
	// Flush asks for the exits that are held back, and does not wait for them.
	Flush()
}
