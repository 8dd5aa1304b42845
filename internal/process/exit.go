//go:build linux

package process

import (
	"context"
	"syscall"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Exit is the end of a process. Its Description has no executable or command line.
type Exit struct {
	PID int
	Description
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

// Clone returns a copy that outlasts the call to an ExitSink.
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

// ExitSink receives exits from one goroutine. It must not block, and must clone an Exit to keep it.
type ExitSink interface {
	Exited(*Exit)
	Lost(count int)
}

// ExitWatcher sees processes end.
type ExitWatcher interface {
	// Run passes exits to sink until ctx ends, and then closes the watcher.
	Run(ctx context.Context, sink ExitSink)
	// Flush asks for the exits that are held back, and does not wait for them.
	Flush()
}
