//go:build linux

package explain

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host/hosttest"
	"github.com/kernelwatch/kernelwatch/internal/identity"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

func TestShapesOfGrowth(t *testing.T) {
	for name, c := range map[string]struct {
		usages []int64
		want   oom.Finding
	}{
		"a jump":              {[]int64{60, 60, 60, 60, 60, 60}, oom.Spike},
		"a small jump":        {[]int64{90, 90, 90, 90, 90, 90}, oom.Spike},
		"one early step":      {[]int64{20, 100, 100, 100, 100, 100, 100, 100}, oom.Spike},
		"a leak":              {[]int64{20, 30, 40, 50, 60, 70, 80, 90}, oom.SteadyGrowth},
		"a leak after a rest": {[]int64{94, 94, 94, 94, 94, 94, 94, 94, 94, 94, 95, 96, 97, 98, 99}, oom.SteadyGrowth},
		"a leak in steps":     {[]int64{55, 70, 70, 70, 70, 70, 70, 85, 85, 85, 85, 85, 85}, oom.SteadyGrowth},
		"a sawtooth":          {[]int64{40, 55, 45, 65, 55, 75, 65, 85, 75, 95, 85}, oom.SteadyGrowth},
		"a last straw":        {[]int64{97, 97, 97, 97, 97, 97}, ""},
		"always full":         {[]int64{100, 100, 100, 100, 100, 100}, ""},
		"no history":          {nil, ""},
	} {
		var line curve
		for i, usage := range append(c.usages, 100) {
			line = append(line, point{time.Duration(len(c.usages)-i) * time.Second, usage * mib})
		}
		assert.Equal(t, c.want, line.rise(100*mib).shape, name)
	}
}

// Pids can be reused and counters can lag, so the evidence need not agree with itself.
func TestAnyEvidenceGivesTwoSentences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel()
		m.start("first", nil, 1)
		for range rapid.IntRange(0, 30).Draw(t, "steps") {
			p, mibs := rapid.SampledFrom(m.processes).Draw(t, "process"), rapid.Uint64Max(modelLimit-m.anon-m.shmem).Draw(t, "size")
			step := rapid.SampledFrom([]func(){
				func() { m.fork(p) }, func() { m.take(p, mibs) }, func() { m.rewrite(p, mibs) }, func() { m.shmem += mibs },
				func() { p.ParentPID = 10 + int(mibs%4) }, func() { m.anon /= 2 }, func() { m.past.Processes = nil }, func() { p.Anon = 0 },
			}).Draw(t, "step")
			m.run(1, rapid.SampledFrom([]time.Duration{time.Second, time.Minute}).Draw(t, "time"), step)
		}
		e := m.evidence(rapid.SampledFrom(m.processes).Draw(t, "victim"))
		if rapid.Bool().Draw(t, "without a domain") {
			e.Domain = oom.Domain{}
		}
		r := explained(e)
		require.Equal(t, 1, strings.Count(r.body, ". "), r.body)
		require.LessOrEqual(t, len(r.Explanation.Top), namedProcesses)
		require.LessOrEqual(t, r.Explanation.Cause.Bytes, uint64(math.MaxInt64))
		if r.culprit != 0 {
			require.Equal(t, r.culprit, r.Explanation.Top[0].PID)
		}
		if e.Domain.Path == "" {
			require.Equal(t, "[]", r.findings)
		}
	})
}

func TestProcessesAreFromBeforeTheKill(t *testing.T) {
	e := &evidence{Kill: &oom.Kill{OfGroup: true}, at: time.Hour + time.Millisecond}
	stop, member := process.Footprint{PID: 3, Started: time.Hour}, process.Footprint{PID: 2, Anon: 60 * mib}
	e.past.Processes = []history.ProcessList{{Largest: []process.Footprint{member}}}
	assert.Equal(t, []process.Footprint{member}, e.processesAtKill([]process.Footprint{stop, {PID: 2}}))
}

func TestGroupKillLeavesOutWhatHasExited(t *testing.T) {
	member, below := process.Footprint{PID: 2, Cgroup: "/group"}, process.Footprint{PID: 3, Cgroup: "/group/child"}
	e := &evidence{Kill: &oom.Kill{OfGroup: true, Cgroup: "/group", Members: []process.Footprint{member}}}
	e.past.Processes = []history.ProcessList{{Largest: []process.Footprint{member, below, {PID: 4, Cgroup: "/group"}, {PID: 5}}}}
	assert.Equal(t, []process.Footprint{member, below}, e.processesAtKill(nil))
}

func TestLimitThatCanBeRaised(t *testing.T) {
	pod := "/kubepods/burstable/pod" + strings.Repeat("a", 32)
	container := pod + "/" + strings.Repeat("c", 64)
	for _, c := range []struct {
		domain, cgroup       string
		ownLimit             uint64
		findings, limit, end string
	}{
		{pod, container, modelLimit, "[spike]", container, "raise the container's memory limit."},
		{pod, container, modelLimit / 2, "[spike parent_limit]", pod, "raise the memory limits of the pod's containers."},
		{"/kubepods", container, modelLimit, "[spike node_full]", "", "requests and limits to what they use."},
		{"/kubelet.slice/kubelet-kubepods.slice", "/kubelet.slice/kubelet-kubepods.slice/x", 1, "[spike node_full]", "", "what they use."},
		{"/a.slice", "/a.slice/b.service", modelLimit, "[spike parent_limit]", "/a.slice", `raise MemoryMax of "a.slice".`},
		{"/a", "/a/b", 1, "[spike parent_limit]", "/a", `raise memory.max of "/a".`},
	} {
		m := newModel()
		victim := m.start("hog", nil, modelLimit)
		m.now += time.Second
		e := m.evidence(victim)
		e.Domain.Path, e.Cgroup, e.ownLimit = c.domain, c.cgroup, size(c.ownLimit)
		r := explained(e)
		assert.Equal(t, c.findings, r.findings)
		assert.Equal(t, c.limit, r.Explanation.LimitPath)
		assert.True(t, strings.HasSuffix(r.body, c.end), r.body)
	}
}

func TestHostIsJudgedWithoutPageCacheAndHugePages(t *testing.T) {
	memory, err := history.ParseHostMemory([]byte("MemTotal: 409600 kB\nMemAvailable: 1024 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\nHugetlb: 307200 kB\n"))
	require.NoError(t, err)
	for file, want := range map[uint64]string{1: "[host_exhausted]", 60: "[]"} {
		parts := oom.Breakdown{Kinds: history.Kinds{Anon: size(95 - file), File: size(file), Kernel: size(303)}}
		kill := &oom.Kill{Scope: oom.HostScope, Domain: oom.Domain{Usage: size(398), Breakdown: optional.Of(parts)}}
		completeHost(&kill.Domain, &memory)
		assert.Equal(t, want, explained(&evidence{Kill: kill}).findings)
	}
}

func TestEstimateMustAddUp(t *testing.T) {
	estimateOf := func(victim uint64, stat cgroup.MemoryStat) optional.Value[uint64] {
		kill := &oom.Kill{Domain: oom.Domain{Usage: size(100)}}
		kill.Victim = optional.Of(oom.Victim{AnonRSS: victim * mib})
		estimate(kill, &cgroup.Memory{MemoryStat: stat})
		return kill.Domain.Breakdown.OrZero().Anon
	}
	assert.Equal(t, size(70), estimateOf(60, cgroup.MemoryStat{Anon: size(35), Shmem: size(30)}), "half freed")
	assert.Equal(t, size(95), estimateOf(95, cgroup.MemoryStat{}), "the cgroup is gone")
	assert.False(t, estimateOf(10, cgroup.MemoryStat{Anon: size(0), Shmem: size(0)}).Present(), "a memfd went with the victim")
}

func TestGroupKill(t *testing.T) {
	m := newModel()
	bystander, culprit := m.start("shell", nil, 10), m.start("hog", nil, 390)
	m.now += time.Second
	first := m.evidence(culprit)
	first.OfGroup, first.IncidentID = true, "a"
	assert.Equal(t, "[spike group_kill]", explained(first).findings)

	e, withHistory := explainerOf(t, hosttest.New(t)), 0
	e.first, e.victims = *first.Kill, 1
	for range 2 * FullRecords {
		kill := m.evidence(bystander).Kill
		kill.IncidentID = "a"
		e.Explain(kill)
		withHistory += min(len(kill.Explanation.History), 1)
		require.Equal(t, []oom.Finding{oom.GroupKill, oom.Spike}, kill.Explanation.Findings)
		require.Regexp(t, `^"hog" \(pid 11\) took 390 MiB .* killed "shell" .* with the rest of its group when`, kill.Sentence(new(identity.Identity)))
	}
	assert.Equal(t, FullRecords-1, withHistory)
}

func TestEveryFindingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/kills.md")
	require.NoError(t, err)
	for finding := range slices.Values([]oom.Finding{
		oom.Spike, oom.SteadyGrowth, oom.Thrashing, oom.Shmem, oom.KernelMemory, oom.SwapFull, oom.Neighbor, oom.ParentLimit, oom.LimitLowered, oom.HostExhausted,
		oom.CopyOnWrite, oom.ManyProcesses, oom.HugePages, oom.CompressedSwap, oom.GroupKill, oom.NodeFull, oom.PressureKill,
	}) {
		assert.Contains(t, string(page), "| `"+string(finding)+"` |")
	}
}
