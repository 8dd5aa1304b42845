//go:build linux

package stall

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

const (
	second = time.Second
	mib    = 1 << 20
)

// fakeNode has a workload in each cgroup whose name ends in .service, and a volume dm-0 on vda.
type fakeNode struct {
	schedulings map[string]scheduling
	grown       tally
}

func (fakeNode) workloadOf(cgroupPath string) string {
	if before, _, found := strings.Cut(cgroupPath, ".service"); found {
		return before + ".service"
	}
	return ""
}

func (n fakeNode) schedulingOf(cgroupPath string) (scheduling, bool) {
	s, known := n.schedulings[cgroupPath]
	return s, known
}

func (n fakeNode) growthIn(string, uint64) tally   { return n.grown }
func (fakeNode) nameOfDisk(*cgroup.DiskUse) string { return "vda" }
func (fakeNode) disksBelow(name string) []string {
	return map[string][]string{"dm-0": {"vda"}}[name]
}

// observe returns one second in which these counters rose.
func observe(resource psi.Resource, all ...history.Counters) *observation {
	counters := rises{"": {Stalled: second}}
	for i := range all {
		counters[all[i].Path] = &all[i]
	}
	o := &observation{surroundings: fakeNode{}, span: second, rises: map[psi.Resource]rises{resource: counters}, busy: map[int]time.Duration{}}
	o.traced[resource] = true
	return o
}

func stalledIn(paths ...string) (all []history.Counters) {
	for _, cgroupPath := range paths {
		all = append(all, history.Counters{Path: cgroupPath, Stalled: second})
	}
	return all
}

func in(cgroupPath string) owner {
	return owner{cgroup: cgroupPath, process: strings.TrimSuffix(path.Base(cgroupPath), ".service")}
}

// summary is the cause, whose limit it is, and the culprits.
func summary(v *verdict) string {
	words := []string{string(v.Cause), v.Limit.Cgroup}
	for _, c := range v.Culprits {
		words = append(words, fmt.Sprintf("%s:%s:%.0f", c.Cgroup, c.Process, 100*c.Share))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func count(n uint64) cgroup.Count { return optional.Of(n) }

func TestCausesOfMemoryStall(t *testing.T) {
	victim := history.Counters{Path: "/s/a.service", Stalled: second, Scans: count(100_000)}
	causeWith := func(change func(victim, slice *history.Counters)) string {
		victim, slice := victim, history.Counters{Path: "/s", Usage: count(100)}
		change(&victim, &slice)
		o := observe(psi.Memory, victim, slice)
		o.surroundings = fakeNode{grown: tally{{cgroup: "/s/b.service"}: 90, {cgroup: "/s/c.service"}: 10}}
		return summary(o.judge(psi.Memory, victim.Path))
	}
	assert.Empty(t, causeWith(func(v, _ *history.Counters) { v.Scans = count(0) }))
	assert.Equal(t, "reclaim /s/b.service::90", causeWith(func(_, s *history.Counters) { s.HighEvents = count(5) }), "those are a sibling's events")
	assert.Equal(t, "memory_high /s/a.service", causeWith(func(v, _ *history.Counters) { v.High, v.HighEvents = count(1), count(5) }), "however much it scans")
	assert.Equal(t, "memory_high /s/a.service", causeWith(func(v, _ *history.Counters) { v.High, v.Usage = count(1), count(2) }), "it sleeps")
	assert.Equal(t, "memory_limit /s /s/b.service::90", causeWith(func(v, s *history.Counters) { v.Max, s.Max, s.LimitHits = count(100), count(100), count(9) }))
	assert.Equal(t, "memory_limit /s/a.service", causeWith(func(v, s *history.Counters) {
		v.Max, v.LimitHits, s.Max, s.LimitHits = count(100), count(8), count(100), count(9)
	}), "the parent's count includes the child's")
	assert.Equal(t, "reclaim /s/b.service::90", causeWith(func(_, s *history.Counters) { s.Max, s.LimitHits = count(1000), count(9) }), "the parent is far from its limit")

	withoutHits := func(usage, hostScans uint64) string {
		victim.Max, victim.Usage = count(100), count(usage)
		return summary(observe(psi.Memory, victim, history.Counters{Scans: count(hostScans)}).judge(psi.Memory, victim.Path))
	}
	assert.Equal(t, "memory_limit /s/a.service", withoutHits(99, 0), "its reclaim began before the observation")
	assert.Equal(t, "reclaim", withoutHits(50, 0))
	assert.Equal(t, "reclaim", withoutHits(99, 5))
}

func TestHostStallIsJudgedByWhoStalls(t *testing.T) {
	stalled := history.Counters{Path: "/a.service", Stalled: second, High: count(1), Usage: count(2)}
	bystander := history.Counters{Path: "/b.service", Stalled: time.Millisecond, Throttled: second, Max: count(1), LimitHits: count(999)}
	for resource, want := range map[psi.Resource]string{psi.Memory: "memory_high /a.service", psi.CPU: "cpu_contention"} {
		v, _ := observe(resource, stalled, bystander).judgeSubtree(resource, "")
		assert.Equal(t, want, summary(v))
	}
	assert.Empty(t, observe(psi.CPU).judge(psi.CPU, "").Cause, "no quota could be read")
}

func TestCgroupWithoutBaselineIsNotChargedWithItsLife(t *testing.T) {
	at := func(byID map[uint64]history.Counters) *checkpoint {
		return &checkpoint{Checkpoint: history.Checkpoint{ByID: byID}}
	}
	before := at(map[uint64]history.Counters{1: {Path: "/known", Stalled: time.Hour}, 2: {Path: "/unread", StallUnknown: true}})
	now := at(map[uint64]history.Counters{1: {Path: "/known", Stalled: time.Hour + second}, 2: {Path: "/unread", Stalled: time.Hour}, 3: {Path: "/unlisted", Stalled: time.Minute}})
	known := Share{Place{Cgroup: "/known"}, second}
	assert.Equal(t, []Share{{Place{Cgroup: "/unlisted"}, time.Minute}, known}, risesOf("", before, now).mostStalled("", nil), "it is new")
	before.Partial = true
	assert.Equal(t, []Share{known}, risesOf("", before, now).mostStalled("", nil))
}

func TestMostStalledKeepsWhatNoChildExplains(t *testing.T) {
	counters := make(rises)
	for cgroupPath, stalled := range map[string]time.Duration{"/a": 10, "/a/x": 9, "/b": 8, "/b/x": 3, "/b/y": 3, "/c": 1, "/d": 2, "/e": 1} {
		counters[cgroupPath] = &history.Counters{Stalled: stalled}
	}
	pathsWithout := func(notVictims ...string) (paths []string) {
		for _, share := range counters.mostStalled("", notVictims) {
			paths = append(paths, share.Cgroup)
		}
		return paths
	}
	assert.Equal(t, []string{"/a/x", "/b", "/b/x", "/b/y", "/d"}, pathsWithout())
	assert.Equal(t, []string{"/a/x", "/b/y", "/d", "/c", "/e"}, pathsWithout("/b/x"))
}

func TestCulpritsOfTheCPU(t *testing.T) {
	const victim = "/v.service"
	for want, runners := range map[string]tally{
		"cpu_contention /a.service:a:60 /b.service:b:30": {in("/a.service"): 0.6, in("/b.service"): 0.3, in("/c.service"): 0.1},
		"cpu_contention /a.service:x:100":                {in("/a.service/x"): 0.8, in("/a.service/y"): 0.2},
		"cpu_contention /:kswapd0:70":                    {{"/", "kswapd0", true}: 0.7, {"/", "sshd", false}: 0.2, in(victim): 0.1},
		"cpu_contention":                                 {{}: 0.6, in("/a.service"): 0.4},
		"own_load":                                       {in(victim): 0.6, in("/a.service"): 0.4},
	} {
		o := observe(psi.CPU, stalledIn(victim)...)
		o.waits = map[string]tally{victim + "/worker": runners, "/other.service": {in("/z.service"): 9}}
		assert.Equal(t, want, summary(o.judge(psi.CPU, victim)))
	}
	o := observe(psi.CPU, stalledIn(victim)...)
	o.waits = map[string]tally{victim: {in("/a.service"): 0.01}}
	assert.Equal(t, "cpu_contention", summary(o.judge(psi.CPU, victim)), "the trace has too little of the stall")
	o.stolen = 0.6
	assert.Equal(t, "cpu_steal", summary(o.judge(psi.CPU, victim)))
}

func TestAggressorsAreNoVictims(t *testing.T) {
	const a, b, v = "/a.service", "/b.service", "/v.service"
	aggressorsAmong := func(waits map[string]tally) (aggressors []string) {
		o := observe(psi.CPU)
		for waiter := range waits {
			o.rises[psi.CPU][waiter] = &history.Counters{Path: waiter, Stalled: second}
		}
		o.waits = waits
		for workload, verdict := range o.judgeWorkloads(psi.CPU, 0) {
			if verdict.aggressor {
				aggressors = append(aggressors, workload)
			}
		}
		return aggressors
	}
	assert.Empty(t, aggressorsAmong(map[string]tally{a: {in(b): 1}, b: {in(a): 1}}), "two equals")
	assert.ElementsMatch(t, []string{a, b}, aggressorsAmong(map[string]tally{a: {in(b): 1}, b: {in(a): 1}, v: {in(a): 0.5, in(b): 0.5}}))
	assert.Equal(t, []string{a}, aggressorsAmong(map[string]tally{a: {in(a): 0.45, in(b): 0.55}, b: {in(a): 1}}), "one thread against eight")
	assert.Equal(t, []string{a}, aggressorsAmong(map[string]tally{a: {in(a): 0.45, in(b): 0.55}, b: {in(a): 1}, v: {in(a): 0.5, in(b): 0.5}}), "b is still a's victim")
	assert.Empty(t, aggressorsAmong(map[string]tally{a: {in("/realtime.service"): 1}, v: {in(a): 0.5, in("/realtime.service"): 0.5}}), "both wait for one that never waits")
}

func TestWithoutBPFOnlyWhatIsProvenIsBlamed(t *testing.T) {
	on := func(priority int, cpus ...int) (s scheduling) {
		var set unix.CPUSet
		for _, cpu := range cpus {
			set.Set(cpu)
		}
		s.add(&set, priority)
		return s
	}
	causeWith := func(suspect scheduling, weight cgroup.Count) string {
		o := observe(psi.CPU, history.Counters{Path: "/v.service", Stalled: second, CPUTime: second / 5, Weight: count(100)},
			history.Counters{Path: "/s.service", CPUTime: second * 4 / 5, Weight: weight})
		o.busy = map[int]time.Duration{0: second, 1: second}
		o.surroundings = fakeNode{schedulings: map[string]scheduling{"/v.service": on(0, 1), "/s.service": suspect}}
		return summary(o.judge(psi.CPU, "/v.service"))
	}
	assert.Equal(t, "cpu_contention /s.service::100", causeWith(on(0, 1), count(100)))
	assert.Equal(t, "cpu_contention", causeWith(on(0, 0), count(100)), "it runs elsewhere")
	assert.Equal(t, "cpu_contention", causeWith(on(0, 0, 1), count(100)), "it may have run elsewhere")
	assert.Equal(t, "cpu_contention", causeWith(on(0, 1), count(1)), "it takes what is left")
	assert.Equal(t, "cpu_contention", causeWith(on(-19, 1), cgroup.Count{}), "likewise without the cpu controller")
}

func TestCulpritsOfTheDisks(t *testing.T) {
	const victim = "/v.service"
	slow, own := diskRise{busy: second, latency: second / 10}, transfer{in(victim), "vda", 40 << 10, 10}
	flood := transfer{in("/a.service"), "vda", 40 * mib, 40}
	judge := func(vda diskRise, transfers ...transfer) string {
		o := observe(psi.IO, stalledIn(victim)...)
		o.disks = map[string]diskRise{"vda": vda, "vdb": {busy: second, latency: time.Millisecond}}
		o.transfers = append([]transfer{{in("/bystander.service"), "vdb", 900 * mib, 900}, {in(victim), "vdb", 80 << 10, 20}}, transfers...)
		return summary(o.judge(psi.IO, victim))
	}
	assert.Equal(t, "io_contention /a.service:a:99", judge(slow, own, flood))
	assert.Equal(t, "own_load", judge(slow, own))
	assert.Empty(t, judge(slow, flood), "it waits for something that is no disk")
	assert.Empty(t, judge(diskRise{busy: second / 5, latency: second / 10}, own, flood), "the disk has time to spare")
	assert.Empty(t, judge(diskRise{busy: second, latency: time.Millisecond}, transfer{in(victim), "vda", 20 * mib, 5000}, transfer{in("/a.service"), "vda", 900 * mib, 900}), "it is answered promptly")
	assert.Equal(t, "io_contention", judge(slow, own, transfer{owner{cgroup: "/"}, "vda", 40 * mib, 40}, transfer{in("/b.service"), "vda", 9 * mib, 9}), "most has no owner")
	assert.Equal(t, "io_contention /a.service:a:99", judge(slow, own, transfer{owner{cgroup: "/"}, "vda", 40 * mib, 40}, transfer{in("/a.service"), "dm-0", 40 * mib, 40}), "through encryption")
}

func TestCulpritsAreOthersAndTheirSharesFit(t *testing.T) {
	owners := rapid.SampledFrom([]owner{{}, {cgroup: "/"}, {"/", "x", true}, {"/", "x", false}, {cgroup: "/s"}, in("/s/v.service"), in("/s/v.service/x"), in("/s/a.service"), in("/b.service")})
	rapid.Check(t, func(t *rapid.T) {
		taken := tally(rapid.MapOf(owners, rapid.Float64Range(0, 1e9)).Draw(t, "taken"))
		sum, culprits := observe(psi.CPU).blame("/s/v.service", taken)
		for i, culprit := range culprits {
			require.NotContains(t, []string{"", "/s", "/s/v.service"}, culprit.Cgroup)
			require.LessOrEqual(t, culprit.Share, culprits[max(i-1, 0)].Share)
			sum += culprit.Share
		}
		require.LessOrEqual(t, sum, 1.000001)
	})
}
