//go:build linux

package history

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/host/hosttest"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

const root = "sys/fs/cgroup"

func pressureOf(someMicros int) string {
	return fmt.Sprintf("some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=5000\n", someMicros)
}

// writeCgroup mounts cgroup v2, with a cgroup that has a limit of 100 bytes.
func writeCgroup(t *testing.T, tree hosttest.Tree, path string, populated, usage int) {
	tree.Write(t, root+"/cgroup.controllers", "")
	tree.Write(t, root+"/cgroup.procs", "")
	tree.Write(t, root+path+"/memory.max", "100")
	// These are written in place, since they are watched or held open.
	for name, content := range map[string]string{"memory.current": fmt.Sprint(usage), "cgroup.events": fmt.Sprint("populated ", populated)} {
		require.NoError(t, os.WriteFile(filepath.Join(string(tree), root, path, name), []byte(content), 0o644))
	}
}

// samplerOf returns the sampler of a new History. With watched, empty cgroups are idle as on a running kernel.
func samplerOf(t *testing.T, tree hosttest.Tree, watched bool) *sampler {
	h := tree.Open(t)
	h.Live = watched
	index := node.NewIndex(h)
	s := New(index).newSampler(Options{Window: time.Minute})
	t.Cleanup(func() { s.close(); index.Close() })
	return s
}

func sampledPaths(s *sampler) (paths []string) {
	for _, d := range s.cgroups() {
		paths = append(paths, d.Path)
	}
	slices.Sort(paths)
	return paths
}

func TestHostStallIsTheTotalOfSome(t *testing.T) {
	tree := hosttest.New(t)
	reader := samplerOf(t, tree, false).reader
	assert.False(t, reader.Stalled(nil, "").Present(), "a kernel without PSI")
	tree.Write(t, "proc/pressure/memory", pressureOf(7000))
	assert.Equal(t, optional.Of(7*time.Millisecond), reader.Stalled(nil, ""))
}

func TestLongWindowKeepsItsLastSeconds(t *testing.T) {
	var samples Samples
	for second := range 2 * 3600 {
		samples = samples.add(Sample{At: time.Duration(second) * time.Second}, time.Hour)
	}
	samples = samples.UpTo(Sample{At: 2 * time.Hour}, time.Hour)
	assert.LessOrEqual(t, len(samples), maxSamples+1)
	assert.Greater(t, 2*time.Hour-samples[0].At, 55*time.Minute)
	assert.Equal(t, denseSamples*time.Second, 2*time.Hour-samples[len(samples)-1-denseSamples].At)
}

func TestCgroupsMountedAfterTheStartAreFound(t *testing.T) {
	tree, began := hosttest.New(t), time.Now()
	s := samplerOf(t, tree, false)
	s.tick(began, 10)
	writeCgroup(t, tree, "/pod", 1, 40)
	s.tick(began.Add(relistTicks*sampleInterval), 10)
	samples := s.Before(0, "/pod", 0).Samples
	require.Len(t, samples, 1)
	assert.EqualValues(t, 40, samples[0].Usage)
}

func TestListsAreRestoredOnlyToTheirCgroup(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 1, 40)
	s := samplerOf(t, tree, false)
	s.tick(time.Now(), 10)
	id := s.Before(0, "/pod", 0).Domain.ID
	require.NotZero(t, id)
	listsAt := func(at time.Duration) []ProcessList {
		return []ProcessList{{Sample: Sample{At: at}}, {Sample: Sample{At: at + 1}}}
	}
	saved := Lists{0: listsAt(10), id: listsAt(20), id + 1000: listsAt(30)}

	s = samplerOf(t, tree, false)
	s.RestoreLists(saved)
	s.NoProcesses = true // so that no new list is taken
	assert.Equal(t, saved, s.SaveLists(), "a run that ends before its first sample")
	s.tick(time.Now(), 10)
	assert.Equal(t, listsAt(10), s.Before(0, "", 0).Processes)
	assert.Equal(t, listsAt(20), s.Before(0, "/pod", id).Processes)
	assert.Equal(t, Lists{0: listsAt(10), id: listsAt(20)}, s.SaveLists())
}

func TestRestoredListsMustFollowOn(t *testing.T) {
	leaker, small := process.Footprint{PID: 7, Started: 5, Anon: 50}, process.Footprint{PID: 8, Anon: 2}
	lists := []ProcessList{{Sample: Sample{At: 100, Usage: 50}}, {Sample: Sample{At: 200, Usage: 55}, Largest: []process.Footprint{leaker, small}}}
	for name, c := range map[string]struct {
		next Sample
		now  process.Footprint
		kept bool
	}{
		"at rest":            {Sample{At: 210, Usage: 55}, leaker, true},
		"the leak went on":   {Sample{At: 700, Usage: 80}, leaker, true},
		"a step":             {Sample{At: 210, Usage: 80}, leaker, false},
		"a fall":             {Sample{At: 210, Usage: 40}, leaker, false},
		"a new process":      {Sample{At: 210, Usage: 55}, process.Footprint{PID: 7, Started: 205, Anon: 50}, false},
		"the leaker is gone": {Sample{At: 210, Usage: 55}, small, false},
	} {
		s := samplerOf(t, hosttest.New(t), false)
		s.RestoreLists(Lists{0: lists})
		d := s.domains[""]
		d.Max, d.last = optional.Of[uint64](100), c.next
		s.checkRestored(d, []process.Footprint{c.now})
		assert.Equal(t, c.kept, d.past.Processes != nil, name)
	}
}

func TestFullestDomainsAreSaved(t *testing.T) {
	h := samplerOf(t, hosttest.New(t), false).History
	const each = 2 * (keptProcesses + 1)
	for id := range uint64(2 * maxSavedEntries / each) {
		list := ProcessList{Sample: Sample{Usage: id}, Largest: make([]process.Footprint, keptProcesses)}
		h.domains[fmt.Sprint("/", id)] = &domain{Domain: Domain{ID: id}, past: Past{Processes: []ProcessList{list, list}}}
	}
	saved := slices.Sorted(maps.Keys(h.SaveLists()))
	assert.Len(t, saved, maxSavedEntries/each)
	assert.EqualValues(t, maxSavedEntries/each, saved[0])
}

func TestBoundKeepsPopulatedCgroupsNearestTheirLimits(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/empty", 0, 99)
	writeCgroup(t, tree, "/excluded", 1, 99)
	writeCgroup(t, tree, "/low", 1, 10)
	writeCgroup(t, tree, "/low/half", 1, 50)
	writeCgroup(t, tree, "/low/half/full", 1, 90)
	s, dropped := samplerOf(t, tree, false), 0
	s.Filter, s.Dropped = cgroup.NewFilter(nil, []cgroup.Pattern{{"excluded"}}), func(count int) { dropped += count }
	s.tick(time.Now(), 2)
	assert.Equal(t, []string{"/low/half", "/low/half/full"}, sampledPaths(s))
	assert.Equal(t, 1, dropped, "an empty cgroup is no loss")
}

func TestHistoryEndsWhenItsCgroupBecomesIdle(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 1, 90)
	s := samplerOf(t, tree, true)
	s.tick(time.Now(), 10)
	killedAt := host.BootClock.Now()
	writeCgroup(t, tree, "/pod", 0, 1)
	s.tick(time.Now(), 10)
	assert.Empty(t, sampledPaths(s))
	assert.Len(t, s.Before(killedAt, "/pod", 0).Samples, 2, "a kill may still be on its way")
	assert.Empty(t, s.Before(killedAt+time.Hour, "/pod", 0).Samples, "a later kill is of other processes")

	writeCgroup(t, tree, "/pod", 1, 5)
	s.tick(time.Now(), 10)
	assert.Len(t, s.Before(killedAt, "/pod", 0).Samples, 3, "a restart keeps them")
}

func TestRecreatedCgroupHasAHistoryOfItsOwn(t *testing.T) {
	tree, now := hosttest.New(t), time.Now()
	writeCgroup(t, tree, "/pod", 1, 90)
	s, dir := samplerOf(t, tree, false), filepath.Join(string(tree), root, "pod")
	for range 3 {
		s.tick(now, 10)
	}
	tree.Write(t, "gone/file", "")
	require.NoError(t, os.Truncate(dir+"/memory.current", 0)) // the open file of a removed cgroup fails too
	require.NoError(t, os.Rename(dir, string(tree)+"/gone/pod"))
	writeCgroup(t, tree, "/pod", 1, 5)
	s.tick(now, 10)
	s.tick(now, 10)
	id, _, err := kernelfile.WorkingDir.Stat(dir)
	require.NoError(t, err)
	samples := s.Before(host.BootClock.Now(), "/pod", id).Samples
	require.Len(t, samples, 1)
	assert.EqualValues(t, 5, samples[0].Usage)
}

func TestScansOfAnIdleCgroupWithPageCacheStayCurrent(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 0, maxIdleUsage)
	h := samplerOf(t, tree, true).History
	id, _, err := kernelfile.WorkingDir.Stat(filepath.Join(string(tree), root, "pod"))
	require.NoError(t, err)
	for _, scans := range []uint64{0, 500_000} {
		tree.Write(t, root+"/pod/memory.stat", fmt.Sprintln("pgscan", scans))
		assert.Equal(t, optional.Of(scans), h.Checkpoint("/pod", Line{Resource: psi.Memory}, 10).ByID[id].Scans)
	}
}

func TestIdleCgroupKeepsItsCountersWithoutBeingRead(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 0, 1)
	h := samplerOf(t, tree, true).History
	stalledAfterWriting := func(micros int) (stalled time.Duration) {
		tree.Write(t, root+"/pod/cpu.pressure", pressureOf(micros))
		for _, counters := range h.Checkpoint("", Line{Resource: psi.CPU}, 10).ByID {
			stalled += counters.Stalled
		}
		return stalled
	}
	assert.Equal(t, 7*time.Millisecond, stalledAfterWriting(7000))
	assert.Equal(t, 7*time.Millisecond, stalledAfterWriting(8000))
	writeCgroup(t, tree, "/pod", 0, 1) // it has filled and emptied
	assert.Equal(t, 9*time.Millisecond, stalledAfterWriting(9000))
}

func TestMalformedCountersAreAbsent(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/a", 1, 50)
	tree.Write(t, root+"/a/memory.events", "high x\nmax 3\n")
	tree.Write(t, root+"/a/memory.stat", "workingset_refault_anon 5\nworkingset_refault_file x\n")
	index := node.NewIndex(tree.Open(t))
	defer index.Close()
	mounts, err := index.Mounts()
	require.NoError(t, err)

	group := mounts.Read(new(kernelfile.Reader), "/a", Line{Resource: psi.Memory}.selection())
	counters := CountersOf(&group, Line{Resource: psi.Memory})
	assert.False(t, counters.HighEvents.Present())
	assert.Equal(t, optional.Of[uint64](3), counters.LimitHits)
	assert.False(t, samplerOf(t, tree, false).reader.Refaulted(mounts, "/a").Present())
}

func TestStatIsReadOnlyWhenTheKindsMayHaveChanged(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 1, 0)
	tree.Write(t, root+"/pod/memory.max", "max")
	tree.Write(t, root+"/pod/memory.high", "10000")
	s := samplerOf(t, tree, false)
	var last Sample
	s.OnSample = func(d Domain, sample Sample) {
		assert.Equal(t, optional.Of[uint64](10000), d.High)
		last = sample
	}
	unreclaimableAt := func(usage, cache int) uint64 {
		require.NoError(t, os.WriteFile(filepath.Join(string(tree), root, "pod/memory.current"), fmt.Append(nil, usage), 0o644))
		tree.Write(t, root+"/pod/memory.stat", fmt.Sprintf("anon %d\nfile %d\nshmem 0\nactive_file 0\ninactive_file %[2]d\n", usage-cache, cache))
		s.tick(time.Now(), 10)
		return last.Unreclaimable.OrZero()
	}
	assert.EqualValues(t, 3000, unreclaimableAt(5000, 2000))
	assert.EqualValues(t, 3000, unreclaimableAt(5050, 1000), "it has hardly moved")
	assert.EqualValues(t, 3500, unreclaimableAt(9990, 6490))
	assert.EqualValues(t, 8000, unreclaimableAt(9991, 1991), "at the limit, page cache gives way")
	assert.EqualValues(t, 8000, unreclaimableAt(9991, 0), "nothing was charged")
}

func TestChangedLimitIsSeenAtOnceWhileItMatters(t *testing.T) {
	tree := hosttest.New(t)
	writeCgroup(t, tree, "/pod", 1, 10)
	tree.Write(t, root+"/pod/memory.stat", "anon 10\nfile 0\nshmem 0\n")
	s, atRisk := samplerOf(t, tree, false), false
	s.IsAtRisk = func(string) bool { return atRisk }
	sampledWith := func(usage int, limit string) (seen []uint64) {
		require.NoError(t, os.WriteFile(filepath.Join(string(tree), root, "pod/memory.current"), fmt.Append(nil, usage), 0o644))
		tree.Write(t, root+"/pod/memory.max", limit)
		s.OnSample = func(d Domain, _ Sample) { seen = append(seen, d.Limit()) }
		s.tick(time.Now(), 10)
		return seen
	}
	sampledWith(10, "100")
	sampledWith(10, "100")
	assert.Equal(t, []uint64{100}, sampledWith(10, "200"), "a steady cgroup costs no reading")
	assert.Equal(t, []uint64{200}, sampledWith(20, "200"), "it grows")
	atRisk = true
	assert.Equal(t, []uint64{300}, sampledWith(20, "300"))
	assert.Empty(t, sampledWith(20, "max"))
	assert.Empty(t, sampledWith(20, "max"))
	assert.Empty(t, sampledPaths(s))
}

func TestListsKeepTheStepsOfALongRise(t *testing.T) {
	var lists []ProcessList
	const days = 3 * 24 * time.Hour
	for at := time.Duration(0); at <= days; at += 10 * time.Second {
		garbage := uint64(at/(10*time.Second)) % 7 * 1000
		lists = addList(lists, ProcessList{Sample: Sample{At: at, Usage: uint64(at/time.Second) + garbage}}, time.Minute)
		require.LessOrEqual(t, len(lists), 2*maxLists+1)
	}
	for i := 1; i < len(lists); i++ {
		assert.Less(t, lists[i].At-lists[i-1].At, days/4, "no quarter of the rise is without a list")
	}
	assert.Zero(t, lists[0].At)
}
