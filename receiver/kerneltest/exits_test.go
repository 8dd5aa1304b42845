//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// usedByChildren reads what the hog's children step prints.
func (h *hog) usedByChildren(t *testing.T) (seconds, written float64) {
	_, err := fmt.Sscan(h.line(t), &seconds, &written)
	require.NoError(t, err)
	return seconds / 1e6, written
}

// sumOf adds up a metric of the sets of one name, without the zeros that go before a first value.
func sumOf(points harness.Points, set, metric string) (sum float64) {
	for _, value := range points.Live().With("process_set.name", set).Named("process_set." + metric).Values() {
		sum += value
	}
	return sum
}

func requireRising(t *testing.T, points harness.Points) {
	last := make(map[string]harness.Point)
	for _, p := range points.Live().Where(func(p harness.Point) bool {
		return p.Metric.Name() == "process_set.cpu.time" || p.Metric.Name() == "process_set.disk.io"
	}) {
		if before, seen := last[p.Series()]; seen {
			require.GreaterOrEqual(t, p.Value, before.Value, p.Series())
			require.Equal(t, before.Start, p.Start, p.Series())
		}
		last[p.Series()] = p
	}
}

func testShortLived(t *testing.T, group cgroup) {
	const commands, writers = 1000, 10
	shell(t, "cp /bin/hog /tmp/command")
	// What a child has used when a scrape finds it before its exec goes to its parent's set, so scrapes are few.
	r := harness.NewReceiver(t, strings.Replace(processesOnly("per_process: none", "process_set.process.created", "process_set.process.exited"), "500ms", "3s", 1))
	r.NextLogs = nil
	require.NoError(t, r.Start(t))
	r.FirstScrape(t)
	parent := group.start(t, "name=parent", fmt.Sprint("children=", commands), "exec", "/tmp/command")
	seconds, _ := parent.usedByChildren(t)
	_, written := group.start(t, "name=parent", fmt.Sprint("children=", writers), "name=writer", "leave", "write=/disk/short").usedByChildren(t)

	scrape := r.AwaitScrape(t, "every exit", func(points harness.Points) bool {
		return sumOf(points, "command", "process.exited") >= commands && sumOf(points, "writer", "process.exited") >= writers
	})
	inGroup := scrape.With("cgroup.path", group.path)
	t.Logf("rusage has %.3f s, and the set %.3f s", seconds, sumOf(inGroup, "command", "cpu.time"))
	assert.InEpsilon(t, seconds, sumOf(inGroup, "command", "cpu.time"), 0.05)
	assert.Equal(t, float64(commands), sumOf(inGroup, "command", "process.exited"))
	assert.GreaterOrEqual(t, written, float64(writers*mib))
	// A child that a scrape finds before its exec or rename has started in its parent's set.
	assert.Equal(t, written, sumOf(inGroup, "writer", "disk.io")+sumOf(inGroup, "parent", "disk.io")-sumOf(inGroup.With("disk.io.direction", "read"), "writer", "disk.io"))
	assert.Equal(t, float64(commands+writers+2), sumOf(scrape, "command", "process.created")+sumOf(scrape, "writer", "process.created")+
		sumOf(scrape, "parent", "process.created")+sumOf(scrape, "hog", "process.created")+sumOf(scrape, "test", "process.created"))
	assert.InDelta(t, commands+writers, scrape.Named("system.process.exited").One(t).Value, 10, "and a few kernel threads")
	assert.InDelta(t, commands+writers, scrape.Named("system.process.created").One(t).Value, 20)
	assert.Zero(t, r.Dropped("process_exits"))
	requireRising(t, r.Points())
}

// The kernel adds a child's I/O to its parent's when that reaps it.
func testReapedChildren(t *testing.T, group cgroup, backend string) {
	r := harness.StartReceiver(t, processesOnly("backend: "+backend+", per_process: none, include: [parent], exclude: [unwanted]", "process_set.syscall.io"))
	r.FirstScrape(t)
	file := "write=/disk/" + backend
	unwanted := group.start(t, "name=unwanted", "ready", "wait", file+"-unwanted", "exit=1").ready(t)
	parent := group.start(t, "name=parent", file+"-parent", "children=1", "name=child", "wait", file+"-child", "ready", "wait")
	awaitMember := func(count float64) harness.Points {
		return r.AwaitScrape(t, "the child", func(points harness.Points) bool { return sumOf(points, "child", "process.count") == count }).With("cgroup.path", group.path)
	}
	awaitMember(1)
	parent.resume(t)
	parent.line(t)
	before := awaitMember(1)
	parent.resume(t)
	_, ofChild := parent.usedByChildren(t)
	unwanted.resume(t)
	unwanted.status()
	awaitMember(0)
	after := r.NextScrape(t).Live().With("cgroup.path", group.path)

	writes := after.Where(func(p harness.Point) bool {
		return p.Get("disk.io.direction") == "write" || p.Get("syscall.io.direction") == "write"
	})
	assert.Equal(t, ofChild, sumOf(writes, "child", "disk.io"), "a set outlasts its members")
	assert.Equal(t, sumOf(before, "parent", "disk.io"), sumOf(after, "parent", "disk.io"))
	assert.Equal(t, writes.Named("process.disk.io").One(t).Value, sumOf(writes, "parent", "disk.io")+ofChild)
	assert.InDelta(t, mib, sumOf(writes, "parent", "syscall.io"), 100)
	assert.InDelta(t, mib, sumOf(writes, "child", "syscall.io"), 100)
	r.Stop(t)
	assert.Empty(t, r.Points().With("process_set.name", "unwanted").Describe())
	assert.Empty(t, r.Records().With("process.title", "unwanted").Bodies())
	requireRising(t, r.Points())
}

func testExits(t *testing.T, group cgroup, backend string) {
	old := group.start(t, "name=old", "ready", "pause").ready(t)
	r := harness.NewReceiver(t, processesOnly("backend: "+backend+", exits: {rate_limit: 1}"))
	r.NextMetrics = nil
	require.NoError(t, r.Start(t))
	assert.Len(t, r.Log("Source processes is ok ("+backend+")"), 1)

	group.start(t, "name=fine").status()
	failing := group.start(t, "name=failing", "burn=50", "touch=4", "write=/disk/failing", "uid=65534", "threads=3", "leave", "ready", "wait", "exit=3").ready(t)
	require.NoError(t, old.Process.Signal(syscall.SIGSEGV))
	old.status()
	exitOf := func(h *hog) harness.Record {
		return r.AwaitRecords(t, "the exit", func(records harness.Records) bool { return len(records.With("process.pid", h.pid())) > 0 }).With("process.pid", h.pid()).One(t)
	}
	assertAttributes(t, exitOf(old), "process.title", "old", "process.exit.signal", "SIGSEGV", "cgroup.path", group.path)
	assert.Len(t, r.Records(), 1, "neither a success nor the end of a main thread gives one")

	failing.resume(t)
	failing.status()
	exit := exitOf(failing)
	assert.Equal(t, "process.exit", exit.EventName())
	assertAttributes(t, exit, "process.title", "failing", "process.exit.code", "3", "process.user.id", "65534", "cgroup.path", group.path)
	// Linux 7.3 may skip the hook that notes these two.
	if exit.Get("process.exit.lifetime") != "" || group.machine.Series != "7.3" {
		assertAttributes(t, exit, "process.parent_pid", strconv.Itoa(os.Getpid()))
		assert.Greater(t, exit.Double(t, "process.exit.lifetime"), 0.05)
	}
	if used := failing.ProcessState.SysUsage().(*syscall.Rusage); backend == "bpf" {
		assert.InEpsilon(t, (failing.ProcessState.UserTime() + failing.ProcessState.SystemTime()).Seconds(),
			exit.Double(t, "process.exit.user_time")+exit.Double(t, "process.exit.system_time"), 0.05)
		assert.Equal(t, int(used.Oublock)*512, exit.Int(t, "process.exit.disk_written"))
		assert.Equal(t, int(used.Maxrss)<<10, exit.Int(t, "process.exit.peak_rss"))
	} else {
		assertAttributes(t, exit, "process.exit.user_time", "", "process.exit.peak_rss", "")
	}

	const flood = 40
	group.start(t, fmt.Sprint("children=", flood), "exit=1").line(t)
	harness.Await(t, "every exit", func() bool { return len(r.Records())+r.Dropped("rate_limited_exits") == 2+flood })
	assert.Positive(t, r.Dropped("rate_limited_exits"))
}
