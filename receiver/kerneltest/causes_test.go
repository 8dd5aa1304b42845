//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// These are scenarios of TestExplanations.

func growthOfKind(t *testing.T, kill harness.Record, kind string) int {
	t.Helper()
	return harness.Fields(kill.Value(t, "oom.memory.growth", pcommon.ValueTypeMap).Map()).Int(t, kind)
}

// The kernel's first victim is the container's init, which takes the others with it while the kernel goes through the group.
func testGroupInContainer(t *testing.T, w *killWatcher) {
	named := regexp.MustCompile(`Killed process (\d+)`)
	for i := range sized(2, 10) {
		shell(t, "dmesg -c")
		group := w.cgroup(t, fmt.Sprint("/container", i)).limit(t, 24)
		write(t, group.file("memory.oom.group"), "1")
		command := group.command(t, "exec", "sh", "-c", "hog name=idle pause & hog name=idle pause & (sleep 0.3; exec hog name=culprit grow) & exec hog name=init adj=1000 touch=4 pause")
		command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		init := startHog(t, command)
		init.awaitKill(t)
		first := w.killOf(t, init.pid())
		// Records keep their order, and the kernel kills for one OOM at a time.
		w.killOf(t, w.cgroup(t, "/after").limit(t, 2).kill(t, "name=after"))

		log, err := exec.CommandContext(t.Context(), "dmesg").Output()
		require.NoError(t, err)
		var pids []string
		for _, match := range named.FindAllStringSubmatch(string(log), -1) {
			pids = append(pids, match[1])
		}
		pids = pids[:len(pids)-1]
		slices.Sort(pids)
		kills := w.Records().Kills().With("oom.incident.id", first.Get("oom.incident.id"))
		assert.ElementsMatch(t, slices.Compact(pids), kills.Each("process.pid"))
		t.Log("records of:", kills.Each("process.title"))
		assert.Len(t, entries(t, first, "oom.top_processes"), 4, first.Get("oom.top_processes"))
		for _, kill := range kills {
			findings := map[string]string{"init": `["neighbor","spike","group_kill"]`, "idle": `["group_kill","spike"]`, "culprit": `["spike","group_kill"]`}
			assertAttributes(t, kill, "oom.culprit.name", "culprit", "oom.findings", findings[kill.Get("process.title")])
			assert.Regexp(t, `^"culprit" .* with the rest of its group`, kill.Body().Str())
		}
	}
}

// The pause container's memory makes the pod reach its limit just before its one container does.
func testLimitsOfPods(t *testing.T, w *killWatcher) {
	pod := "/kubepods/burstable/pod" + strings.Repeat("a", 32)
	container := pod + "/" + strings.Repeat("c", 64)
	node := w.cgroup(t, "/kubepods").limit(t, 64)
	w.cgroup(t, pod).limit(t, 16)
	w.cgroup(t, pod+"/"+strings.Repeat("b", 64)).start(t, "name=pause", "touch=1", "adj=-998", "ready", "pause").ready(t)
	kill := w.killOf(t, w.cgroup(t, container).limit(t, 16).kill(t))
	assertAttributes(t, kill, "oom.domain.path", pod, "oom.limit.path", container, "oom.findings", `["spike"]`)
	assert.Regexp(t, `when the container reached its memory limit of 16 MiB\. .* raise the container's memory limit\.$`, kill.Body().Str())

	unlimited := w.cgroup(t, "/kubepods/besteffort/pod"+strings.Repeat("d", 32)+"/"+strings.Repeat("e", 64))
	kill = w.killOf(t, unlimited.kill(t))
	assertAttributes(t, kill, "oom.domain.path", node.path, "oom.limit.path", "", "oom.findings", `["spike","node_full"]`)
}

// Page cache holds the usage at the limit throughout, and a tmpfs is the largest kind.
func testGrowthBehindPageCache(t *testing.T, w *killWatcher) {
	group := w.cgroup(t, "/cached").limit(t, 32)
	defer os.Remove("/shm/buffers")
	defer os.Remove("/disk/cached")
	shell(t, "dd if=/dev/zero of=/disk/cached bs=1M count=16; sync; echo 1 > /proc/sys/vm/drop_caches")
	require.Zero(t, group.start(t, "exec", "dd", "if=/dev/zero", "of=/shm/buffers", "bs=64k", "count=304").status())
	victim := group.start(t, "read=/disk/cached", "ready", "wait", "creep=100").ready(t)
	sleepForHistory(t, 3*time.Second)
	victim.resume(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.findings", `["spike"]`, "oom.culprit.pid", victim.pid())
	assert.InDelta(t, kill.Int(t, "oom.victim.anon_rss"), growthOfKind(t, kill, "anon"), mib)
	history := entries(t, kill, "oom.history")
	resting := history[slices.IndexFunc(history, func(m harness.Record) bool { return m.Int(t, "usage") > 30*mib })]
	assert.InDelta(t, 19.5*mib, resting.Int(t, "unreclaimable"), mib)
	assert.Greater(t, history[len(history)-1].Int(t, "unreclaimable"), 31*mib)
}

// The job takes most of the last quarter of the limit, but at once. The leak takes more, before and after that.
func testStepBesideLeak(t *testing.T, w *killWatcher) {
	group := w.cgroup(t, "/system.slice/mixed.service").limit(t, 64)
	job := group.start(t, "name=job", "adj=1000", "ready", "wait", "touch=18", "pause").ready(t)
	leaker := group.start(t, "name=leaky", "creep=700")
	harness.Await(t, "most of the leak", func() bool { return group.usage(t) > 41*mib })
	job.resume(t)
	kill := w.killOf(t, job.pid())
	assertAttributes(t, kill, "oom.findings", `["steady_growth","neighbor"]`, "oom.culprit.pid", leaker.pid())
}

func testCopyOnWrite(t *testing.T, w *killWatcher) {
	parent := w.cgroup(t, "/snapshot").limit(t, 36).start(t, "adj=1000", "snapshot=24").ready(t)
	sleepForHistory(t, 3*time.Second)
	parent.resume(t)
	child := parent.line(t)
	kill := w.AwaitRecords(t, "a kill", func(records harness.Records) bool {
		return len(records.Kills().With("cgroup.path", "/snapshot")) > 0
	}).Kills().With("cgroup.path", "/snapshot")[0]
	assertAttributes(t, kill, "oom.findings", `["copy_on_write"]`, "oom.culprit.pid", parent.pid())
	assert.Regexp(t, `forked pid `+child+`, then writes to the memory that they shared made 1[01].* MiB of copies`, kill.Body().Str())
	top := entries(t, kill, "oom.top_processes")
	assertAttributes(t, top[1], "pid", child, "parent_pid", parent.pid())
	assert.Less(t, top[1].Int(t, "growth"), mib)
	assert.InDelta(t, part(t, kill, "anon"), top[0].Int(t, "private")+top[1].Int(t, "private"), mib)
}

func testHugePages(t *testing.T, w *killWatcher) {
	require.NoError(t, syscall.Mount("", "/sys/fs/cgroup", "", syscall.MS_REMOUNT, "memory_hugetlb_accounting"))
	write(t, "/proc/sys/vm/nr_hugepages", "48")
	defer write(t, "/proc/sys/vm/nr_hugepages", "0")
	victim := w.cgroup(t, "/huge").limit(t, 100).start(t, "ready", "wait", "huge=96", "grow").ready(t)
	sleepForHistory(t, 2500*time.Millisecond)
	victim.resume(t)
	victim.awaitKill(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.findings", `["huge_pages","spike"]`, "oom.culprit.pid", victim.pid(), "oom.memory.breakdown_source", "bpf")
	assert.Equal(t, 96*mib, part(t, kill, "huge_pages"))
	assert.Equal(t, 96*mib, growthOfKind(t, kill, "huge_pages"))
	assert.InDelta(t, kill.Int(t, "oom.memory.usage"), part(t, kill, "huge_pages")+part(t, kill, "anon")+part(t, kill, "kernel"), mib)
}

// The leak's own limit keeps it small and sends the rest to zram, which is the host's memory.
func testZram(t *testing.T, w *killWatcher) {
	shell(t, "echo 1G > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0")
	defer shell(t, "swapoff /dev/zram0")
	// Huge pages take most of the host out of play, so that there is less to compress.
	write(t, "/proc/sys/vm/drop_caches", "3")
	write(t, "/proc/sys/vm/nr_hugepages", fmt.Sprint(int(number(t, "/proc/meminfo", "MemAvailable: +"))/2048-60))
	defer write(t, "/proc/sys/vm/nr_hugepages", "0")
	victim := w.cgroup(t, "/compressed").limit(t, 16).start(t, "adj=1000", "ready", "wait", "noise").ready(t)
	sleepForHistory(t, 2500*time.Millisecond)
	victim.resume(t)
	victim.awaitKill(t)
	kill := w.killOf(t, victim.pid())
	assertAttributes(t, kill, "oom.scope", "host", "oom.culprit.pid", victim.pid())
	assert.Regexp(t, `^\["(spike|steady_growth)",.*"compressed_swap"`, kill.Get("oom.findings"))
	assert.NotContains(t, kill.Get("oom.findings"), "kernel_memory")
	assert.Greater(t, kill.Int(t, "oom.victim.swap"), 100*mib)
	assert.InEpsilon(t, number(t, "/sys/block/zram0/mm_stat", `(?:\d+ +){4}`), part(t, kill, "compressed_swap"), 0.1, "the most that zram has used")
	assert.Contains(t, kill.Body().Str(), "MiB in swap)")
}
