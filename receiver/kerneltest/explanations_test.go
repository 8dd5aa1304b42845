//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

func TestExplanations(t *testing.T) {
	guest := vmtest.Guest{
		Machines: []vmtest.Machine{vmtest.Linux510, vmtest.Linux61, vmtest.Linux612, vmtest.Linux73, vmtest.Linux61V1},
		Programs: []vmtest.Program{hogProgram}, MemoryMiB: 512, DiskMiB: 64, SwapMiB: 16, Modules: []string{"zram"},
	}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		shell(t, "swapoff /dev/vdb; mkdir /shm; mount -t tmpfs tmpfs /shm")
		w := startLogsOnly(t, machine, "oom: {window: 20s}")
		w.runScenarios(t, []scenario{
			{"spike", false, testSpike},
			{"slow_leak", false, testSlowLeak},
			{"neighbor", false, testNeighbor},
			{"group", true, testGroupIsListed},
			{"group_in_container", true, testGroupInContainer},
			{"pods", false, testLimitsOfPods},
			{"behind_page_cache", false, testGrowthBehindPageCache},
			{"copy_on_write", false, testCopyOnWrite},
			{"thrashing", false, testThrashing},
			{"swap", false, testSwapRunsOut},
			{"host", false, testHostExhaustion},
		})
		if !testing.Short() {
			w.runScenarios(t, []scenario{{"step_beside_leak", false, testStepBesideLeak}})
		}
		// Older kernels do not charge for huge pages, and need further modules for zram.
		if machine == vmtest.Linux612 || machine == vmtest.Linux73 {
			w.runScenarios(t, []scenario{{"huge_pages", true, testHugePages}, {"zram", true, testZram}})
		}
		w.Stop(t)
		t.Run("kernel_log", func(t *testing.T) { testKindsFromLog(t, startLogsOnly(t, machine, "oom: {backend: kmsg}")) })
		t.Run("tmpfs_or_anon", func(t *testing.T) { testKinds(t, startLogsOnly(t, machine, ""), 6, "bpf") })
		t.Run("hidden_symbols", func(t *testing.T) {
			write(t, "/proc/sys/kernel/kptr_restrict", "2")
			source := "bpf"
			if machine == vmtest.Linux612 || machine == vmtest.Linux73 {
				source = "estimate"
			}
			testKinds(t, startLogsOnly(t, machine, ""), 1, source)
		})
		t.Run("healthy_burst", func(t *testing.T) { testHealthyBurst(t, startLogsOnly(t, machine, "oom: {window: 2s}")) })
	})
}

func startLogsOnly(t *testing.T, machine vmtest.Machine, yaml string) *killWatcher {
	w := &killWatcher{Receiver: harness.NewReceiver(t, yaml), machine: machine}
	w.NextMetrics = nil
	require.NoError(t, w.Start(t))
	return w
}

func (w *killWatcher) killOf(t *testing.T, pid string) harness.Record {
	t.Helper()
	of := func(records harness.Records) harness.Records { return records.Kills().With("process.pid", pid) }
	kill := of(w.AwaitRecords(t, "the kill", func(records harness.Records) bool { return len(of(records)) > 0 })).One(t)
	t.Log(kill.Get("oom.findings"), kill.Body().Str())
	return kill
}

// sleepForHistory is part of a workload: the history has one sample a second, so real time must pass.
func sleepForHistory(t *testing.T, span time.Duration) {
	began := time.Now()
	harness.Await(t, "some history", func() bool { return time.Since(began) > span })
}

func entries(t *testing.T, kill harness.Record, key string) (list []harness.Record) {
	for _, value := range kill.Value(t, key, pcommon.ValueTypeSlice).Slice().All() {
		list = append(list, harness.Fields(value.Map()))
	}
	return list
}

func part(t *testing.T, kill harness.Record, kind string) int {
	t.Helper()
	return harness.Fields(kill.Value(t, "oom.memory.breakdown", pcommon.ValueTypeMap).Map()).Int(t, kind)
}

func testSpike(t *testing.T, w *killWatcher) {
	victim := w.cgroup(t, "/system.slice/spiky.service").limit(t, 16).start(t, "touch=4", "ready", "wait", "grow").ready(t)
	sleepForHistory(t, 5*time.Second)
	victim.resume(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.findings", `["spike"]`, "oom.memory.breakdown_source", "bpf")
	assert.Regexp(t, `^"hog" \(pid \d+, .* resident\) in "spiky.service" took 1[\d.]+ MiB of anonymous memory within .*s, and the kernel killed it when the service `+
		`reached its memory limit of 16 MiB. Bound the request or job that "hog" was running, or raise MemoryMax of "spiky.service".$`, kill.Body().Str())
	assertAttributes(t, kill, "oom.culprit.pid", victim.pid(), "oom.limit.path", "/system.slice/spiky.service", "oom.victim.swap", "0")
	assert.InDelta(t, 16*mib, kill.Int(t, "oom.memory.peak"), mib/2)

	history := entries(t, kill, "oom.history")
	require.GreaterOrEqual(t, len(history), 4)
	assert.InDelta(t, 4.5*mib, history[1].Int(t, "usage"), mib)
	assert.InDelta(t, 1, history[2].Double(t, "time")-history[1].Double(t, "time"), 0.9)
	assertAttributes(t, history[len(history)-1], "time", "0", "usage", kill.Get("oom.memory.usage"))
	if w.machine.Cgroups == vmtest.V1 {
		assertAttributes(t, history[2], "stall", "")
	} else {
		assertAttributes(t, history[2], "stall", "0")
	}
}

func testSlowLeak(t *testing.T, w *killWatcher) {
	kill := w.killOf(t, w.cgroup(t, "/leak").limit(t, 32).start(t, "creep=250").pid())
	assertAttributes(t, kill, "oom.findings", `["steady_growth"]`)
	assert.Contains(t, kill.Body().Str(), "of anonymous memory over")
	assert.InDelta(t, kill.Int(t, "oom.victim.anon_rss"), part(t, kill, "anon"), mib)
}

// The victim is the largest and stands still, and both are older than the window's baseline.
func testNeighbor(t *testing.T, w *killWatcher) {
	w.cgroup(t, "/shared").limit(t, 32)
	victim := w.cgroup(t, "/shared/quiet").start(t, "name=quiet", "touch=12", "adj=900", "ready", "pause").ready(t)
	grower := w.cgroup(t, "/shared/greedy").start(t, "name=greedy", "touch=2", "ready", "wait", "touch=22", "pause").ready(t)
	sleepForHistory(t, 2*time.Second)
	grower.resume(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.findings", `["neighbor","spike","parent_limit"]`, "oom.culprit.pid", grower.pid(), "oom.limit.path", "/shared")
	assert.Regexp(t, `^"greedy" \(pid `+grower.pid()+`\) in "/shared/greedy" took`, kill.Body().Str())
	assert.Greater(t, part(t, kill, "anon"), 29*mib, "most of it has just been added by another cgroup")
	top := entries(t, kill, "oom.top_processes")
	require.Len(t, top, 2)
	assertAttributes(t, top[0], "pid", grower.pid(), "title", "greedy", "name", "/shared/greedy", "parent_pid", fmt.Sprint(os.Getpid()))
	assert.InDelta(t, 19.5*mib, top[0].Int(t, "rss"), 2*mib, "as it was at the kill")
	assertAttributes(t, top[1], "pid", victim.pid(), "cgroup", "/shared/quiet")
	assert.Greater(t, top[0].Int(t, "growth"), 15*mib)
}

// The largest process is neither the victim nor the trigger, and dies with them.
func testGroupIsListed(t *testing.T, w *killWatcher) {
	group := w.cgroup(t, "/together").limit(t, 32)
	write(t, group.file("memory.oom.group"), "1")
	largest := group.start(t, "name=largest", "touch=20", "ready", "pause").ready(t)
	sleepForHistory(t, 4*time.Second)
	kill := w.killOf(t, group.kill(t, "adj=1000"))
	largest.awaitKill(t)
	top := entries(t, kill, "oom.top_processes")
	require.Len(t, top, 2)
	assert.Contains(t, harness.Records(top).Each("pid"), largest.pid())
	assert.Equal(t, kill.Get("oom.history"), w.killOf(t, largest.pid()).Get("oom.history"))
}

// thrash reads a file that is larger than the limit, over and over, for a few seconds.
func thrash(t *testing.T, group cgroup) *hog {
	shell(t, "dd if=/dev/zero of=/disk/large bs=1M count=24; sync; echo 1 > /proc/sys/vm/drop_caches")
	reader := group.start(t, "stream=/disk/large")
	sleepForHistory(t, 4*time.Second)
	before := number(t, "/proc/vmstat", "workingset_refault_file ")
	harness.Await(t, "refaults", func() bool { return number(t, "/proc/vmstat", "workingset_refault_file ") > before+16*mib/4096 })
	return reader
}

func testThrashing(t *testing.T, w *killWatcher) {
	group := w.cgroup(t, "/thrashing").limit(t, 16)
	defer thrash(t, group).stop()
	kill := w.killOf(t, group.start(t, "adj=1000", "grow").pid())
	assert.Contains(t, kill.Get("oom.findings"), "thrashing")
	assert.Greater(t, kill.Int(t, "oom.memory.refaulted"), 16*mib)
	assert.Greater(t, kill.Int(t, "oom.reclaim.freed"), 16*mib)
	if w.machine.Cgroups == vmtest.V2 {
		// In the kernel's whole microseconds: a sum of seconds can be rounded to above its total.
		var stalled float64
		for _, moment := range entries(t, kill, "oom.history")[1:] {
			stalled += math.Round(moment.Double(t, "stall") * 1e6)
		}
		assert.Positive(t, stalled)
		assert.LessOrEqual(t, stalled, number(t, group.file("memory.pressure"), "some .*total="))
	}
}

func testHealthyBurst(t *testing.T, w *killWatcher) {
	group := w.cgroup(t, "/healthy").limit(t, 16)
	victim := group.start(t, "ready", "wait", "grow").ready(t)
	thrash(t, group).stop()
	write(t, "/proc/sys/vm/drop_caches", "1")
	sleepForHistory(t, 4*time.Second)
	victim.resume(t)
	kill := w.killOf(t, victim.pid())
	assert.NotContains(t, kill.Get("oom.findings"), "thrashing")
	assert.Less(t, kill.Int(t, "oom.reclaim.freed"), mib)
	history := entries(t, kill, "oom.history")
	assert.LessOrEqual(t, len(history), 4)
	assert.GreaterOrEqual(t, history[0].Double(t, "time"), -2.0)
}

func testSwapRunsOut(t *testing.T, w *killWatcher) {
	shell(t, "swapon /dev/vdb")
	defer shell(t, "swapoff /dev/vdb")
	group := w.cgroup(t, "/swapping").limit(t, 16)
	victim := group.start(t, "ready", "wait", "grow").ready(t)
	sleepForHistory(t, 1500*time.Millisecond)
	victim.resume(t)
	victim.awaitKill(t)
	kill := w.killOf(t, victim.pid())
	assert.Contains(t, kill.Get("oom.findings"), "swap_full")
	assert.Contains(t, kill.Body().Str(), "with swap full")
	assert.InDelta(t, 15.5*mib, kill.Int(t, "oom.victim.swap"), mib)
	assert.InDelta(t, 15.5*mib, part(t, kill, "swap"), mib)
	assert.Greater(t, part(t, kill, "anon"), 14*mib)
}

func testHostExhaustion(t *testing.T, w *killWatcher) {
	shell(t, "dd if=/dev/zero of=/shm/ballast bs=1M count=20")
	defer shell(t, "rm /shm/ballast")
	victim := w.cgroup(t, "/unlimited").kill(t, "adj=1000")
	kill := w.killOf(t, victim)
	assert.Contains(t, kill.Get("oom.findings"), "host_exhausted")
	assert.Contains(t, kill.Body().Str(), "when the host had used up its memory of")
	assert.Greater(t, part(t, kill, "anon"), kill.Int(t, "oom.victim.anon_rss"))
	assert.InDelta(t, number(t, "/proc/meminfo", "Shmem: +")*1024, part(t, kill, "shmem"), 2*mib)
	history, top := entries(t, kill, "oom.history"), entries(t, kill, "oom.top_processes")
	assert.Greater(t, len(history), 10)
	assert.Greater(t, kill.Int(t, "oom.memory.usage")-history[0].Int(t, "usage"), 100*mib)
	assertAttributes(t, top[0], "pid", victim, "growth", top[0].Get("private"), "private", kill.Get("oom.victim.anon_rss"))
	assertAttributes(t, top[1], "pid", fmt.Sprint(os.Getpid()), "title", "test")
	assert.Less(t, top[1].Int(t, "growth"), top[1].Int(t, "private"), "it is older than the window, and was listed")
}

// testKinds fills new cgroups within a second, by turns with anonymous memory and a tmpfs. Six pairs are more than the kernel's log reports.
func testKinds(t *testing.T, w *killWatcher, pairs int, source string) {
	for i := range pairs {
		for _, c := range []struct{ kind, other, step, findings string }{
			{"anon", "shmem", "grow", `^\["spike"\]`}, {"shmem", "anon", "fill=/shm/full", `^\["shmem"`},
		} {
			group := w.cgroup(t, fmt.Sprint("/", t.Name(), "/", c.kind, i)).limit(t, 12)
			victim := group.start(t, c.step)
			victim.awaitKill(t)
			kill := w.killOf(t, victim.pid())
			assertAttributes(t, kill, "oom.memory.breakdown_source", source)
			assert.Greater(t, part(t, kill, c.kind), 10*mib)
			assert.Less(t, part(t, kill, c.other), mib)
			assert.Regexp(t, c.findings, kill.Get("oom.findings"))
			assertAttributes(t, kill, "oom.culprit.pid", victim.pid())
		}
		require.NoError(t, os.Remove("/shm/full"))
	}
}

func testKindsFromLog(t *testing.T, w *killWatcher) {
	victim := w.cgroup(t, "/logged").limit(t, 12).start(t, "touch=2", "ready", "wait", "fill=/shm/logged").ready(t)
	defer os.Remove("/shm/logged")
	sleepForHistory(t, 2500*time.Millisecond)
	victim.resume(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.backend", "kmsg", "oom.findings", `["shmem","spike"]`)
	// The log's statistics can be stale, and are then refused.
	assert.Contains(t, []string{"kmsg", "estimate"}, kill.Get("oom.memory.breakdown_source"))
	t.Log(kill.Get("oom.memory.breakdown_source"))
	assert.InDelta(t, 2*mib, part(t, kill, "anon"), mib/2)
	assert.InDelta(t, 9.5*mib, part(t, kill, "shmem"), mib)
	assert.GreaterOrEqual(t, len(entries(t, kill, "oom.history")), 2)
	assertAttributes(t, entries(t, kill, "oom.top_processes")[0], "pid", victim.pid())
}
