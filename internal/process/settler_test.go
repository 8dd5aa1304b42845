//go:build linux

package process

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/host/hosttest"
)

func ticksOf(user, system uint64) cpuTime {
	return cpuTime{user * uint64(host.Tick), system * uint64(host.Tick)}
}

// busyProcess has used ten ticks, which BPF takes for user time, and the kernel has divided one.
func busyProcess(pid int) *Process {
	p := &Process{PID: pid, Started: 7 * host.Tick}
	p.settled.expect(ticksOf(1, 0), ticksOf(10, 0))
	return p
}

// settleInTime tries again where a busy machine has missed the deadline.
func settleInTime(t *testing.T, settler *Settler, pid int, want cpuTime) {
	require.Eventually(t, func() bool {
		p := busyProcess(pid)
		settler.Settle(t.Context(), []*Process{p})
		return p.settled.shown == want
	}, time.Minute, time.Millisecond)
}

func TestSettlerTakesTheKernelsDivisionOfTheSameProcess(t *testing.T) {
	tree := hosttest.New(t)
	same, reused := stat{startTicks: 7, userTicks: 8, systemTicks: 3}, stat{startTicks: 9, systemTicks: 50}
	tree.Write(t, "proc/5/stat", same.line())
	tree.Write(t, "proc/6/stat", reused.line())
	settler := NewSettler(tree.Open(t))
	settleInTime(t, settler, 5, ticksOf(8, 3))

	current, gone, replaced := &Process{PID: 5, Started: 7 * host.Tick}, busyProcess(4), busyProcess(6)
	current.settled.expect(ticksOf(2, 1), ticksOf(2, 1))
	settler.Settle(t.Context(), []*Process{current, gone, replaced})
	assert.Equal(t, ticksOf(2, 1), current.settled.shown, "without a new tick it is not read")
	assert.Equal(t, ticksOf(10, 0), gone.settled.shown)
	assert.Equal(t, ticksOf(10, 0), replaced.settled.shown)
}

func TestSettlerGoesOnBesideAStuckRead(t *testing.T) {
	tree := hosttest.New(t)
	fine := stat{startTicks: 7, userTicks: 8, systemTicks: 3}
	tree.Write(t, "proc/5/stat", fine.line())
	settler := NewSettler(tree.Open(t))
	// No file of a fixture blocks the reader, so this call stands in for one that does.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	execDone := make(chan []settlement)
	_, err := settler.runner.Do(ended, func() []settlement { return <-execDone })
	require.Error(t, err)

	p := busyProcess(5)
	settler.Settle(t.Context(), []*Process{p})
	assert.Equal(t, ticksOf(10, 0), p.settled.shown)
	close(execDone)
	settleInTime(t, settler, 5, ticksOf(8, 3))
}
