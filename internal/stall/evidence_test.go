//go:build linux

package stall

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

// causeOf explains one second of memory stall in /pod/c.
func causeOf(groups ...cgroup.Cgroup) Cause {
	now := &survey{sample: sample{stalled: time.Second}, byID: make(map[uint64]counters)}
	for i := range groups {
		now.byID[uint64(i)] = countersOf(&groups[i], &Trigger{Resource: psi.Memory})
	}
	return explain(psi.Memory, "/pod/c", new(survey), now).Cause
}

func TestCausesOfMemoryStall(t *testing.T) {
	group := func(path string, high, scans uint64) cgroup.Cgroup {
		return cgroup.Cgroup{Path: path, Memory: cgroup.Memory{
			Events: []cgroup.MemoryEvent{{Name: "high", Count: high}}, MemoryStat: cgroup.MemoryStat{Scans: optional.Of(scans)},
		}}
	}
	assert.Equal(t, MemoryHigh, causeOf(group("/pod/c", 5, 2)))
	assert.Equal(t, Reclaim, causeOf(group("/pod/c", 5, 100_000)), "memory.high with page cache to reclaim")
	assert.Empty(t, causeOf(group("/pod/c", 0, 0)), "no evidence")

	asleep := group("/pod/c", 0, 0)
	asleep.Memory.High, asleep.Memory.Usage = optional.Of[uint64](1), optional.Of[uint64](2)
	assert.Equal(t, MemoryHigh, causeOf(asleep))

	pod := group("/pod", 5, 100_000)
	assert.Empty(t, causeOf(pod, group("/pod/c", 0, 0)), "what a sibling did")
	pod.Memory.High = optional.Of[uint64](1)
	assert.Equal(t, MemoryHigh, causeOf(pod, group("/pod/c", 0, 0)))
}

func TestHostStallIsJudgedByWhoStalls(t *testing.T) {
	now := &survey{sample: sample{stalled: time.Second}, hostScans: optional.Of[uint64](100_000), byID: map[uint64]counters{
		1: {path: "/stalled", stalled: time.Second, aboveHigh: true},
		2: {path: "/bystander", stalled: time.Millisecond, throttled: time.Second, scans: optional.Of[uint64](100_000)},
	}}
	assert.Equal(t, MemoryHigh, explain(psi.Memory, "", new(survey), now).Cause)
	assert.Equal(t, CPUContention, explain(psi.CPU, "", new(survey), now).Cause)

	now.byID[1] = counters{path: "/stalled", stalled: time.Second}
	assert.Equal(t, Reclaim, explain(psi.Memory, "", new(survey), now).Cause, "it reclaimed the pages of others")
	assert.Empty(t, explain(psi.CPU, "", new(survey), new(survey)).Cause, "no quota could be looked at")
}

func TestCgroupWithoutBaselineIsNotChargedWithItsLife(t *testing.T) {
	before := &survey{byID: map[uint64]counters{1: {path: "/known", stalled: time.Hour}, 2: {path: "/unread", unread: true}}}
	now := &survey{byID: map[uint64]counters{
		1: {path: "/known", stalled: time.Hour + time.Second},
		2: {path: "/unread", stalled: time.Hour},
		3: {path: "/unlisted", stalled: time.Minute},
	}}
	assert.Equal(t, []Share{{"/unlisted", time.Minute}, {"/known", time.Second}}, explain(psi.CPU, "", before, now).MostStalled, "it is new")
	before.partial = true
	assert.Equal(t, []Share{{"/known", time.Second}}, explain(psi.CPU, "", before, now).MostStalled)
}

func TestRankKeepsWhatNoChildExplains(t *testing.T) {
	shares := []Share{{"/a", 10}, {"/a/x", 9}, {"/b", 8}, {"/b/x", 3}, {"/b/y", 3}, {"/c", 1}, {"/d", 2}, {"/e", 1}}
	assert.Equal(t, []Share{{"/a/x", 9}, {"/b", 8}, {"/b/x", 3}, {"/b/y", 3}, {"/d", 2}}, rank(shares))
}
