//go:build linux && kernels

package kerneltest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/internal/stacks"
	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

const (
	stormPods, stormLeak, stormStall = "/kubepods", "/leak.service", "/throttled.service"
	// Each killer makes one pod after another, and uses their paths again. What is kept for minutes about
	// a path has a bound of its own, but would pass for a leak until that is reached.
	stormKillers, pathsOfKiller, oomsInPod = 3, 8, 10
	// Each OOM of the first killer takes so many processes. They share their memory, and so are quick to start.
	sharers = 24
	// roomToGrow is small, since each page fault is slow under emulation.
	roomToGrow = 128 << 10
	// maxUnrecorded paces the killers. An emulated collector would fall behind until its ring buffer is too full.
	maxUnrecorded = 128
)

// stormLoad goes on until ctx ends, and then removes its cgroups.
type stormLoad func(ctx context.Context, t *testing.T)

func (s *stormHost) loads() map[string]stormLoad {
	loads := make(map[string]stormLoad)
	for killer := range stormKillers {
		loads[fmt.Sprint("killer", killer)] = func(ctx context.Context, t *testing.T) { s.killInPods(ctx, t, killer) }
	}
	if isSoak() {
		loads["warnings"], loads["stacks"] = s.repeatLeaks, s.repeatStacks
	}
	if isSoak() && s.machine.Cgroups == vmtest.V2 { // v1 has no pressure for cgroups
		loads["stalls"] = s.repeatStalls
	}
	return loads
}

func stormPodPath(number int) string {
	return fmt.Sprintf("%s/pod%032x", stormPods, number)
}

func stormContainerPath(number int) string {
	return fmt.Sprintf("%s/%064x", stormPodPath(number), number)
}

// waitFor reports whether done became true before ctx ended.
func waitFor(ctx context.Context, done func() bool) bool {
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(500 * time.Millisecond)
	}
	return true
}

// restAfter leaves the CPU to the killers for a while, once an event has been repeated. Loading BPF takes much of it.
func restAfter(ctx context.Context, repeats int) {
	if repeats > 1 {
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
		}
	}
}

func (s *stormHost) killInPods(ctx context.Context, t *testing.T, killer int) {
	kill := s.killOne
	if killer == 0 && s.machine.Cgroups == vmtest.V2 {
		kill = s.killSharers
	}
	pods := 0
	for ; pods == 0 || ctx.Err() == nil; pods++ {
		number := killer*pathsOfKiller + pods%pathsOfKiller
		container := newCgroup(t, s.machine, stormContainerPath(number))
		for i := 0; i == 0 || i < oomsInPod && ctx.Err() == nil; i++ {
			s.tally.awaitRecords(t, maxUnrecorded)
			func() {
				s.killing.RLock()
				defer s.killing.RUnlock()
				kill(t, container)
			}()
		}
		container.remove(t)
		cgroup{s.machine, stormPodPath(number)}.remove(t)
	}
	t.Logf("%d pods came and went", pods)
}

func (s *stormHost) killOne(t *testing.T, container cgroup) {
	write(t, container.either("memory.max", "memory.limit_in_bytes"), strconv.Itoa(roomToGrow))
	s.tally.died(container, container.kill(t))
}

// killSharers sets the limit once all have started, since the kernel may not yet have freed the last ones.
// Every other OOM is a group kill, in which the kernel signals all of them again for each one.
func (s *stormHost) killSharers(t *testing.T, container cgroup) {
	write(t, container.file("memory.oom.group"), strconv.Itoa(s.tally.deathsIn(container.path)/sharers%2))
	write(t, container.file("memory.max"), "max")
	grower := container.start(t, append(slices.Repeat([]string{"share"}, sharers-1), "wait", "grow")...)
	victims := []string{grower.pid()}
	for len(victims) < sharers {
		victims = append(victims, grower.line(t))
	}
	write(t, container.file("memory.max"), strconv.Itoa(int(number(t, container.file("memory.current"), ""))+roomToGrow))
	grower.resume(t)
	grower.awaitKill(t)
	awaitSiblingsKilled(t, victims[1:])
	s.tally.died(container, victims...)
}

// repeatLeaks has one leak after another run into its limit.
func (s *stormHost) repeatLeaks(ctx context.Context, t *testing.T) {
	for ctx.Err() == nil {
		service := newCgroup(t, s.machine, stormLeak).limit(t, leakMiB)
		leaky := service.start(t, "creep=1000")
		release := context.AfterFunc(ctx, func() { _ = leaky.Process.Signal(syscall.SIGTERM) })
		if leaky.status().Signal() != syscall.SIGTERM {
			leaky.awaitKill(t)
			s.tally.died(service, leaky.pid())
		}
		release()
		service.remove(t)
	}
	// A guest that its host starves has no steady climb, so not every leak need be announced.
	t.Logf("%d leaks were killed", s.tally.deathsIn(stormLeak))
	assert.Positive(t, s.tally.countOf(leakWarning), "warnings")
	assert.Positive(t, s.tally.countOf(announcedKill), "kills that had a warning")
}

// repeatStalls throttles a service, which takes almost no CPU from the others.
func (s *stormHost) repeatStalls(ctx context.Context, t *testing.T) {
	for episode := 1; ctx.Err() == nil; episode++ {
		service := newCgroup(t, s.machine, stormStall).quota(t, 1)
		throttled := service.start(t, "burn=3600000")
		waitFor(ctx, func() bool { return s.tally.countOf(stallStart) >= episode })
		throttled.stop()
		service.remove(t)
		waitFor(ctx, func() bool { return s.tally.countOf(stallEnd) >= episode })
		restAfter(ctx, episode)
	}
	assert.Positive(t, s.tally.countOf(stallStart), "stalls that began")
	assert.Positive(t, s.tally.countOf(stallEnd), "stalls that ended")
}

// repeatStacks lets kernelwatch-stacks run until records have had its stacks for a while. Kills would
// keep it running for good, so the collector's limit is then lowered until there is no room for it.
func (s *stormHost) repeatStacks(ctx context.Context, t *testing.T) {
	// The collector ends the program when less than 64 MiB is free.
	const headroomMiB, sampling = 40, 15 * time.Second
	runs := 0
	waitFor(ctx, func() bool { return s.tally.deathsIn("/") > 0 })
	for ctx.Err() == nil {
		s.home.limit(t, unitLimitMiB)
		began := time.Now()
		// Beside the killers, an emulated Linux 7.3 has not verified its BPF programs after five minutes.
		s.killing.Lock()
		isReady := waitFor(ctx, func() bool { return strings.Count(s.Output(), stacks.ReadyMessage) > runs })
		s.killing.Unlock()
		ready, before := time.Now(), s.tally.countOf(withStacks)
		gaveStacks := func() bool { return isReady && s.tally.countOf(withStacks) > before }
		if waitFor(ctx, func() bool { return gaveStacks() && time.Since(ready) > sampling }); gaveStacks() {
			runs++
			t.Logf("run %d was ready after %s", runs, ready.Sub(began).Round(time.Second))
		}
		s.home.limit(t, s.home.usage(t)/mib+headroomMiB)
		harness.Await(t, "the end of kernelwatch-stacks", func() bool {
			return readFile(t, s.home.dirs()[0]+"/cgroup.procs") == strconv.Itoa(s.PID())
		})
		restAfter(ctx, runs)
	}
	assert.Positive(t, runs, "runs of kernelwatch-stacks that gave stacks, and ended")
}
