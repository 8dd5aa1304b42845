//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

const (
	// A leak of leakMiB takes about a minute.
	leakMiB     = 60
	warningYAML = "collection_interval: 2s\nprocesses: {enabled: false}\nsockets: {enabled: false}\ngpu: {enabled: false}\npressure: {triggers: []}\n"
)

func TestWarnings(t *testing.T) {
	guest := vmtest.Guest{
		Machines: []vmtest.Machine{vmtest.Linux510, vmtest.Linux612, vmtest.Linux61V1},
		Programs: []vmtest.Program{hogProgram}, MemoryMiB: 1024, DiskMiB: 256, SwapMiB: 128, Timeout: 15 * time.Minute,
	}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		t.Run("cgroups", func(t *testing.T) { testCgroupWarnings(t, machine) })
		if !testing.Short() {
			t.Run("unprivileged", func(t *testing.T) { testUnprivilegedWarning(t, machine) })
			t.Run("restarts", func(t *testing.T) { testWarningAcrossRestarts(t, machine) })
			t.Run("host", func(t *testing.T) { testHostWarning(t, machine) })
		}
	})
}

// leak is a hog that takes memory steadily until it is killed.
type leak struct {
	*hog
	began  time.Time
	killed chan time.Time
}

// startLeak returns a leak that waits for begin.
func startLeak(t *testing.T, group cgroup, perMiB time.Duration, steps ...string) *leak {
	steps = append(steps, "name=leaky", "ready", "wait", fmt.Sprint("creep=", perMiB.Milliseconds()))
	return &leak{hog: group.start(t, steps...).ready(t), killed: make(chan time.Time, 1)}
}

func (l *leak) begin(t *testing.T) {
	l.began = time.Now()
	l.resume(t)
	go func() {
		if l.status().Signal() == syscall.SIGKILL {
			l.killed <- time.Now()
		}
		close(l.killed)
	}()
}

func (l *leak) end(t *testing.T) time.Time {
	at, killed := <-l.killed
	require.True(t, killed)
	return at
}

// check compares a warning with when the leak really ended.
func (l *leak) check(t *testing.T, warning harness.Record, ended time.Time) {
	t.Helper()
	left := ended.Sub(warning.Timestamp().AsTime())
	t.Logf("%s of %s were left: %s", left.Round(time.Second), ended.Sub(l.began).Round(time.Second), warning.Body().Str())
	assert.GreaterOrEqual(t, left, ended.Sub(l.began)/3)
	assert.InEpsilon(t, left.Seconds(), warning.Double(t, "oom.warning.time_left"), 1./3)
	assertAttributes(t, warning, "oom.culprit.pid", l.pid())
	assert.Contains(t, warning.Get("oom.findings"), `["steady_growth"`)
}

func oomWarnings(r *harness.Receiver) harness.Records {
	return r.Records().Where(func(record harness.Record) bool { return record.EventName() == "oom.warning" })
}

func everyPoint(r *harness.Receiver) (points harness.Points) {
	for _, scrape := range r.Metrics.AllMetrics() {
		points = append(points, harness.PointsOf(scrape)...)
	}
	return points
}

func awaitKillIn(t *testing.T, r *harness.Receiver, group cgroup) harness.Record {
	of := func(records harness.Records) harness.Records { return records.Kills().With("cgroup.path", group.path) }
	return of(r.AwaitRecords(t, "the kill in "+group.path, func(records harness.Records) bool { return len(of(records)) > 0 }))[0]
}

// withoutSwap keeps a subtree from swapping, though its cgroups have no swap limit of their own.
func withoutSwap(t *testing.T, machine vmtest.Machine, path string) {
	write(t, newCgroup(t, machine, path).either("memory.swap.max", "memory.swappiness"), "0")
}

func testCgroupWarnings(t *testing.T, machine vmtest.Machine) {
	withoutSwap(t, machine, "/kubepods")
	withoutSwap(t, machine, "/system.slice")
	shell(t, "dd if=/dev/zero of=/disk/cached bs=1M count=70 2>/dev/null; sync; echo 1 > /proc/sys/vm/drop_caches")

	// Page cache holds this container at its limit from the start, and its pod has the same limit.
	pod := newCgroup(t, machine, "/kubepods/pod0a1b2c3d-0000-4000-8000-0123456789ab").limit(t, leakMiB)
	container := newCgroup(t, machine, pod.path+"/"+strings.Repeat("c", 64)).limit(t, leakMiB)
	swapping := newCgroup(t, machine, "/swapping").limit(t, leakMiB/2)
	if machine.Cgroups == vmtest.V2 {
		write(t, swapping.file("memory.swap.max"), strconv.Itoa(leakMiB/2*mib))
	} else {
		write(t, swapping.file("memory.memsw.limit_in_bytes"), strconv.Itoa(leakMiB*mib))
	}
	leaks := map[cgroup]*leak{container: startLeak(t, container, time.Second, "read=/disk/cached"), swapping: startLeak(t, swapping, time.Second)}
	want := []string{container.path, swapping.path}

	// These two are healthy: page cache fills the limit at the pace of a leak, and a heap sits at 90%.
	logging := newCgroup(t, machine, "/system.slice/logging.service").limit(t, 44)
	logger := logging.start(t, "ready", "wait", "exec", "/bin/sh", "-c", "while sleep 2; do dd if=/dev/zero bs=1M count=2 2>/dev/null; done > /disk/log").ready(t)
	heap := newCgroup(t, machine, "/system.slice/heap.service").limit(t, 40).start(t, "ready", "wait", "touch=36", "pause").ready(t)

	var throttled *hog
	high := newCgroup(t, machine, "/system.slice/high.service")
	if machine.Cgroups == vmtest.V2 {
		write(t, high.file("memory.high"), strconv.Itoa(leakMiB*mib))
		throttled, want = high.start(t, "ready", "wait", "creep=1000").ready(t), append(want, high.path)
	}

	both := harness.StartReceiver(t, warningYAML)
	logsOnly := startLogsOnly(t, machine, warningYAML+"oom: {backend: counters}").Receiver
	metricsOnly := harness.NewReceiver(t, warningYAML+"oom: {backend: kmsg}")
	metricsOnly.NextLogs = nil
	require.NoError(t, metricsOnly.Start(t))
	both.FirstScrape(t)
	for _, l := range leaks {
		l.begin(t)
	}
	for _, h := range slices.DeleteFunc([]*hog{logger, heap, throttled}, func(h *hog) bool { return h == nil }) {
		h.resume(t)
	}

	timeLeft := func(points harness.Points) harness.Points { return points.Live().Named("cgroup.memory.time_to_limit") }
	ends := map[cgroup]time.Time{container: leaks[container].end(t), swapping: leaks[swapping].end(t)}
	for group, l := range leaks {
		for _, r := range []*harness.Receiver{both, logsOnly} {
			kill := awaitKillIn(t, r, group)
			warning := oomWarnings(r).With("cgroup.path", group.path).One(t)
			l.check(t, warning, ends[group])
			assertAttributes(t, warning, "oom.scope", "cgroup", "oom.domain.path", group.path, "oom.warning.id", kill.Get("oom.warning.id"))
			assert.NotEmpty(t, kill.Get("oom.warning.id"))
			assert.Equal(t, group == swapping, strings.Contains(warning.Body().Str(), "with swap full"))
		}
	}
	if throttled != nil {
		assert.Contains(t, oomWarnings(both).With("cgroup.path", high.path).One(t).Body().Str(), `"high.service" will be throttled at its memory.high of 60 MiB in about`)
	}
	assert.ElementsMatch(t, want, oomWarnings(both).Each("cgroup.path"))
	assert.ElementsMatch(t, want, oomWarnings(logsOnly).Each("cgroup.path"))
	assert.Greater(t, logging.usage(t), 36*mib, "the log has filled its limit")

	for _, r := range []*harness.Receiver{both, metricsOnly} {
		r.AwaitScrape(t, "the end of the series", func(points harness.Points) bool {
			return len(timeLeft(points).Where(func(p harness.Point) bool { return p.Get("cgroup.path") != high.path })) == 0
		})
		seen := make(map[string]bool)
		for _, point := range timeLeft(everyPoint(r)) {
			if seen[point.Get("cgroup.path")] = true; point.Get("cgroup.path") == container.path {
				assert.InDelta(t, ends[container].Sub(point.Time.AsTime()).Seconds(), point.Value, 7)
			}
		}
		assert.ElementsMatch(t, want, slices.Collect(maps.Keys(seen)))
	}
}

// The host has swap, which a swappiness of 0 keeps a cgroup from using.
func testUnprivilegedWarning(t *testing.T, machine vmtest.Machine) {
	write(t, "/proc/sys/vm/swappiness", "0")
	group := newCgroup(t, machine, "/plain").limit(t, leakMiB)
	l := startLeak(t, group, time.Second)
	require.NoError(t, syscall.Seteuid(nobody))
	defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	r := harness.StartReceiver(t, warningYAML)
	defer r.Stop(t)
	r.FirstScrape(t)
	l.begin(t)
	ended := l.end(t)
	kill, warning := awaitKillIn(t, r, group), oomWarnings(r).One(t)
	l.check(t, warning, ended)
	assertAttributes(t, kill, "oom.backend", "counters", "oom.warning.id", warning.Get("oom.warning.id"))
}

// The collector restarts just before the warning is due, and again after it. Without the
// earlier runs' past, the warning would be late, and would blame the larger process, which is calm.
func testWarningAcrossRestarts(t *testing.T, machine vmtest.Machine) {
	const calmMiB, roomMiB = 120, 90
	withoutSwap(t, machine, "/restarts")
	group := newCgroup(t, machine, "/restarts/leak").limit(t, calmMiB+roomMiB)
	group.start(t, fmt.Sprint("touch=", calmMiB), "ready", "pause").ready(t)
	l := startLeak(t, group, time.Second, "adj=1000")
	yaml := warningYAML + "state_directory: " + t.TempDir()

	first := harness.StartReceiver(t, yaml)
	first.FirstScrape(t)
	l.begin(t)
	harness.Await(t, "half of the leak", func() bool { return group.usage(t) > (calmMiB+roomMiB/2)*mib })
	first.Stop(t)
	second := harness.StartReceiver(t, yaml)
	second.AwaitRecords(t, "the warning", func(harness.Records) bool { return len(oomWarnings(second)) > 0 })
	second.Stop(t)
	third := harness.StartReceiver(t, yaml)
	defer third.Stop(t)

	ended := l.end(t)
	kill, warning := awaitKillIn(t, third, group), oomWarnings(second).One(t)
	l.check(t, warning, ended)
	assert.Empty(t, append(oomWarnings(first), oomWarnings(third)...))
	assert.NotEmpty(t, everyPoint(third).Named("cgroup.memory.time_to_limit"))
	t.Log(kill.Body().Str())
	assertAttributes(t, kill, "oom.warning.id", warning.Get("oom.warning.id"), "oom.culprit.pid", l.pid())
}

// The leak's own limit is beyond the host's memory.
func testHostWarning(t *testing.T, machine vmtest.Machine) {
	shell(t, "swapoff /dev/vdb")
	group := newCgroup(t, machine, "/roomy").limit(t, 1200)
	l := startLeak(t, group, 100*time.Millisecond, "adj=1000")
	r := harness.StartReceiver(t, warningYAML)
	r.FirstScrape(t)
	l.begin(t)
	ended := l.end(t)
	kill, warning := awaitKillIn(t, r, group), oomWarnings(r).One(t)
	l.check(t, warning, ended)
	assertAttributes(t, warning, "cgroup.path", "", "oom.scope", "host", "oom.warning.id", kill.Get("oom.warning.id"))
	assert.NotEmpty(t, everyPoint(r).Named("system.memory.linux.time_to_limit"))
}
