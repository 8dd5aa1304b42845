//go:build linux && kernels

package kerneltest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/probe"
	"github.com/kernelwatch/kernelwatch/internal/oom/watch"
	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// heldWatcher is a BPF backend that reads nothing until it is finished.
type heldWatcher struct {
	losses
	watcher *watch.Watcher
	status  health.Status
	// killed are the victims' pids, and beforePosition how many of them came before the last position.
	killed         []string
	beforePosition int
}

func holdWatcher(t *testing.T, followsLog bool) *heldWatcher {
	h, err := host.Open("/")
	require.NoError(t, err)
	held := &heldWatcher{losses: make(losses)}
	options := watch.Options{
		Backends: []oom.Backend{oom.BPF}, Recover: followsLog,
		Options: probe.Options{Killed: held.Killed, Exited: func(oom.Exit) {}, Health: held},
	}
	if followsLog {
		options.Reached = held.Reached
	}
	held.watcher, err = watch.Open(h, options)
	require.NoError(t, err)
	return held
}

func (h *heldWatcher) Killed(kill oom.Kill) {
	h.killed = append(h.killed, strconv.Itoa(kill.Victim.OrZero().PID))
}
func (h *heldWatcher) Reached(kernellog.Position)  { h.beforePosition = len(h.killed) }
func (h *heldWatcher) Report(status health.Status) { h.status = status }

// finish checks that each kill is either passed on once or counted as lost.
func (h *heldWatcher) finish(t *testing.T, killed []string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	h.watcher.Run(ctx)
	assert.Subset(t, killed, h.killed)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(h.killed))), len(h.killed))
	assert.Equal(t, len(killed)-len(h.killed), h.losses[oom.LostKills])
	assert.Positive(t, h.losses[oom.LostKills])
}

// TestOverflow kills more than the ring buffer holds while nothing reads it.
func TestOverflow(t *testing.T) {
	guest := vmtest.Guest{Machines: []vmtest.Machine{vmtest.Linux510, vmtest.Linux612}, Programs: []vmtest.Program{hogProgram}, BootArgs: []string{"printk.devkmsg=on"}}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		runtime.LockOSThread() // for holdAtExit
		defer runtime.UnlockOSThread()
		// With this path the ring buffer holds some 460 kills. Processes that share
		// their memory fill most of it: they start quickly, and are not logged.
		const sharers, stayers, leavers, strangers = 430, 50, 3, 8
		deep := strings.Repeat("/"+strings.Repeat("n", 200), 18)
		filler := newCgroup(t, machine, "/filler"+deep).start(t, append(slices.Repeat([]string{"share"}, sharers), "touch=4", "ready", "pause")...)
		var killed, grouped []string
		for range sharers + 1 {
			killed = append(killed, filler.line(t))
		}
		group, members := newCgroup(t, machine, "/group"), newCgroup(t, machine, "/group"+deep)
		write(t, group.file("memory.oom.group"), "1")
		victims := []*hog{members.start(t, "adj=1000", "touch=4", "ready", "pause").ready(t)}
		for range stayers {
			victims = append(victims, members.start(t, "threads=1", "ready", "pause").ready(t))
		}
		// This cgroup's turn comes last. Its path is short, so a few of its kills may still fit.
		var others []*hog
		for range strangers {
			others = append(others, newCgroup(t, machine, "/group/other").start(t, "ready", "pause").ready(t))
		}
		var leaving []*hog
		for range leavers {
			leaving = append(leaving, holdAtExit(t, members))
		}
		elsewhere := newCgroup(t, machine, "/elsewhere.slice")
		others = append(others, elsewhere.start(t, "touch=2", "ready", "pause").ready(t))

		r := harness.StartReceiver(t, "{collection_interval: 1s, processes: {enabled: false}, sockets: {enabled: false}, pressure: {triggers: []}}")
		overwritten := holdWatcher(t, true)
		logsOpen := func() int {
			return len(slices.DeleteFunc(openFiles(t, os.Getpid()), func(name string) bool { return name != "/dev/kmsg" }))
		}
		before := logsOpen()
		withoutLog := holdWatcher(t, false)
		assert.Equal(t, before, logsOpen())
		assert.NoError(t, withoutLog.status.Problem)

		shell(t, "kill -STOP $PPID; for name in filler group elsewhere.slice; do echo 0 > /sys/fs/cgroup/$name/memory.max; done; kill -CONT $PPID")
		for _, sibling := range killed[:sharers] {
			pid, _ := strconv.Atoi(sibling)
			var status syscall.WaitStatus
			_, err := syscall.Wait4(pid, &status, 0, nil)
			require.NoError(t, err)
			require.Equal(t, syscall.SIGKILL, status.Signal())
		}
		for _, victim := range victims {
			grouped = append(grouped, victim.pid())
		}
		for _, victim := range slices.Concat(victims, others) {
			victim.awaitKill(t)
			killed = append(killed, victim.pid())
		}
		for _, leaver := range leaving {
			leaver.release(t)
		}

		r.AwaitRecords(t, "every kill", func(records harness.Records) bool {
			return len(records.Kills()) >= len(killed) || r.Dropped("kills") > 0
		})
		counts := r.NextScrape(t)
		r.Stop(t)
		kills := r.Records().Kills()
		assert.ElementsMatch(t, killed, kills.Each("process.pid"))
		assert.Zero(t, r.Dropped("kills"))
		// The log has no exits, so those that came while the ring buffer was full are lost.
		if slices.Max(append(counts.Named("kernelwatch.dropped").With("item", "exits").Values(), 0)) > 0 {
			assert.Equal(t, "degraded bpf limit", counts.Health("oom"))
		} else {
			assert.Equal(t, "ok bpf none", counts.Health("oom"))
		}
		assert.Empty(t, kills.With("oom.recovered", "true").Bodies())
		assert.Equal(t, []float64{float64(len(killed))}, counts.Named("system.memory.linux.oom.kills").Values())
		assert.Equal(t, []float64{1 + stayers + strangers}, counts.Named("cgroup.oom.kills").With("cgroup.path", group.path).Values())

		ofMembers := kills.With("cgroup.path", members.path)
		assert.ElementsMatch(t, grouped, ofMembers.Each("process.pid"))
		assert.Equal(t, []string{"bpf", "kmsg"}, slices.Compact(ofMembers.Each("oom.backend")), "the ring buffer fills in the middle of the group")
		assert.Len(t, kills.With("oom.incident.id", ofMembers[0].Get("oom.incident.id")).Bodies(), 1+stayers+strangers)
		assertAttributes(t, kills[len(kills)-1], "oom.backend", "kmsg", "cgroup.path", elsewhere.path, "oom.domain.path", elsewhere.path)

		shell(t, fmt.Sprintf(`for i in $(seq 400); do echo "<7>%0900d"; done > /dev/kmsg`, 0))
		last := newCgroup(t, machine, "/last"+deep).limit(t, 2).kill(t)
		killed = append(killed, last)
		overwritten.finish(t, killed)
		assert.Contains(t, overwritten.killed, last)
		assert.Len(t, overwritten.killed, overwritten.beforePosition)
		withoutLog.finish(t, killed)
		assert.NotContains(t, withoutLog.killed, last)
	})
}
