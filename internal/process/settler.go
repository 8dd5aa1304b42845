//go:build linux

package process

import (
	"context"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/aside"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
)

// settlePatience bounds the wait for a process that is stuck in an exec, which blocks its stat.
const settlePatience = 100 * time.Millisecond

// Settler has the kernel divide the CPU time that BPF has read. It is not safe for concurrent use.
type Settler struct {
	host   *host.Host
	runner aside.Runner[[]settlement]
	// reader belongs to the runner's call.
	reader kernelfile.Reader
}

// settlement is all that the call beside the scrape may know of a process.
type settlement struct {
	pid        int
	startTicks uint64
	cpu        cpuTime
}

// NewSettler returns a Settler for the processes of h.
func NewSettler(h *host.Host) *Settler {
	return &Settler{host: h}
}

// Settle brings Shown up to date, and reads only the processes that have reached a new tick.
// One that cannot be read in time gets the kernel's expected answer, so nothing is missing.
func (s *Settler) Settle(ctx context.Context, processes []*Process) {
	var behind []*Process
	var asked []settlement
	for _, p := range processes {
		if p.settled.isBehind() {
			behind, asked = append(behind, p), append(asked, settlement{p.PID, p.startTicks(), p.settled.due})
		}
	}
	if len(behind) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	answered, err := s.runner.Do(ctx, func() []settlement { return s.read(asked) })
	for i, p := range behind {
		if err == nil {
			p.settled.settle(answered[i].cpu)
		} else {
			p.settled.settle(p.settled.due)
		}
	}
}

// read runs beside the scrape, and replaces the expected times that it can.
func (s *Settler) read(settlements []settlement) []settlement {
	proc, err := kernelfile.OpenDir(s.host.Path("proc"))
	if err != nil {
		return settlements
	}
	defer proc.Close()
	for i, asked := range settlements {
		if found, err := kernelfile.Parse(&s.reader, proc, threadFile(asked.pid, "stat"), parseStat); err == nil && found.startTicks == asked.startTicks {
			settlements[i].cpu = found.cpu()
		}
	}
	return settlements
}
