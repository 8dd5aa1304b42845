package forecast

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

// node samples domains once a second, in random order as the history does. Sizes are in MiB.
type node struct {
	*Warner
	order    *rand.Rand
	now      float64
	domains  map[string]*simulated
	warnings []timedWarning
	dropped  int
}

type simulated struct {
	id       uint64
	capacity float64
	demand   shape
}

func newNode() *node {
	n := &node{Warner: newWarner(), order: rand.New(rand.NewPCG(1, 2)), domains: map[string]*simulated{}}
	n.Warner.dropped = func() { n.dropped++ }
	return n
}

func (n *node) set(path string, capacity float64, demand shape) {
	n.domains[path] = &simulated{1, capacity, demand}
}

// runUntil returns the warnings that were given on the way.
func (n *node) runUntil(end float64) []timedWarning {
	before, paths := len(n.warnings), slices.Sorted(maps.Keys(n.domains))
	for ; n.now < end; n.now++ {
		n.order.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
		for _, path := range paths {
			d := n.domains[path]
			if warning, warn := n.Observe(Sample{path, d.id, duration(n.now), uint64(d.demand(n.now) * mib), uint64(d.capacity * mib)}); warn {
				n.warnings = append(n.warnings, timedWarning{Warning: warning, at: n.now})
			}
		}
	}
	return n.warnings[before:]
}

// KilledIn is for a kill that is read at once.
func (n *node) KilledIn(path string) string {
	return n.Warner.KilledIn(path, duration(n.now))
}

func (n *node) KilledBelow(path string) string {
	return n.Warner.KilledBelow(path, duration(n.now))
}

func line(start, rate float64) shape { return func(t float64) float64 { return start + rate*t } }

func pathsOf(warnings []timedWarning) (paths []string) {
	for _, w := range warnings {
		paths = append(paths, w.Path)
	}
	return paths
}

// warnedLeak has a leak that would end at 1000 s, and has been announced by 700 s.
func warnedLeak(t *testing.T) (*node, timedWarning) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	require.Empty(t, n.runUntil(600))
	require.Empty(t, n.Standing())
	warnings := n.runUntil(700)
	require.Len(t, warnings, 1)
	return n, warnings[0]
}

func TestCountdown(t *testing.T) {
	n, first := warnedLeak(t)
	assert.InDelta(t, 1000-first.at, first.TimeLeft.Seconds(), 3)
	assert.InDelta(t, first.Over.Seconds()*mib, first.Rise, 3*mib)
	for n.now < 1000 {
		require.Empty(t, n.runUntil(n.now+1))
		standing := n.Standing()
		require.Len(t, standing, 1)
		require.InDelta(t, 1000-n.now, standing[0].TimeLeft.Seconds(), 3)
	}
	assert.Equal(t, first.ID, n.KilledIn("/a"))
	assert.Empty(t, n.KilledIn(""), "the host had no warning")
}

func TestLateKillKeepsTheNextRound(t *testing.T) {
	n := newNode()
	n.set("/a", 60, line(0, 1))
	first := n.runUntil(60)
	require.Len(t, first, 1)
	n.End("/a")
	n.set("/a", 60, line(-61, 1))
	n.now = 61
	require.Empty(t, n.runUntil(90))
	assert.Equal(t, first[0].ID, n.Warner.KilledIn("/a", duration(60)))
	second := n.runUntil(105)
	require.Len(t, second, 1)
	assert.NotEqual(t, first[0].ID, second[0].ID)
}

func TestRepeatsOnlyWhenMarkedlyWorse(t *testing.T) {
	for name, c := range map[string]struct {
		capacity, rate, until float64
		repeats               int
	}{
		"a little faster":      {1000, 1.5, 890, 0},
		"five times as fast":   {1000, 5, 755, 1},
		"a little lower limit": {950, 1, 800, 0},
		"a much lower limit":   {750, 1, 745, 1},
	} {
		t.Run(name, func(t *testing.T) {
			n, first := warnedLeak(t)
			n.set("/a", c.capacity, line(700-700*c.rate, c.rate))
			again := n.runUntil(c.until)
			require.Len(t, again, c.repeats)
			for _, w := range again {
				assert.Equal(t, first.ID, w.ID)
				assert.Equal(t, 1, w.Repeats)
				assert.InEpsilon(t, 700+(c.capacity-700)/c.rate-w.at, w.TimeLeft.Seconds(), 1./3)
			}
		})
	}
}

// The room in swap, and with it the capacity, can fall as the victim dies.
func TestNoRepeatInTheLastSeconds(t *testing.T) {
	n, first := warnedLeak(t)
	deadline := first.at + first.TimeLeft.Seconds()
	require.Empty(t, n.runUntil(deadline-3))
	n.set("/a", 900, line(0, 1))
	assert.Empty(t, n.runUntil(deadline))
}

func TestWarningEnds(t *testing.T) {
	for name, c := range map[string]struct {
		capacity float64
		demand   shape
		within   float64
	}{
		"freed":        {1000, line(100, 0), 1},
		"levelled off": {1000, line(700, 0), 150},
		"raised limit": {4000, line(0, 1), 1},
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := warnedLeak(t)
			n.set("/a", c.capacity, c.demand)
			n.runUntil(700 + c.within)
			for n.now < 2000 {
				require.Empty(t, n.Standing())
				require.Empty(t, n.runUntil(n.now+1))
			}
			assert.Empty(t, n.KilledIn("/a"), "a much later kill has another cause")
		})
	}
}

func TestRaisedLimitIsAnnouncedInItsTurn(t *testing.T) {
	for _, capacity := range []float64{1300, 4000} {
		n, _ := warnedLeak(t)
		n.set("/a", capacity, line(0, 1))
		again := n.runUntil(capacity)
		require.Len(t, again, 1)
		assert.Greater(t, capacity-again[0].at, capacity/3)
		assert.InDelta(t, capacity-again[0].at, again[0].TimeLeft.Seconds(), 5)
		assert.Equal(t, again[0].ID, n.KilledIn("/a"))
	}
}

func TestPauseKeepsTheID(t *testing.T) {
	n, first := warnedLeak(t)
	n.set("/a", 1000, line(700, 0))
	require.Empty(t, n.runUntil(900))
	n.set("/a", 1000, line(-200, 1))
	assert.Empty(t, n.runUntil(1200))
	assert.Len(t, n.Standing(), 1)
	assert.Equal(t, first.ID, n.KilledIn("/a"))
}

func TestThrashingAtTheLimitKeepsTheID(t *testing.T) {
	n, first := warnedLeak(t)
	n.set("/a", 1000, func(t float64) float64 { return min(t, 985) })
	assert.Empty(t, n.runUntil(4000))
	assert.Empty(t, n.Standing())
	assert.Equal(t, first.ID, n.KilledIn("/a"))
}

func TestKillArrivesLate(t *testing.T) {
	for name, vanish := range map[string]func(*node){
		"after the fall":         func(n *node) { n.set("/a", 1000, line(5, 0)) },
		"after the cgroup's end": func(n *node) { delete(n.domains, "/a"); n.End("/a") },
	} {
		t.Run(name, func(t *testing.T) {
			n, first := warnedLeak(t)
			n.set("", 4000, line(100, 0))
			assert.Empty(t, n.KilledBelow("/a/b"), "/a is far from full")
			n.runUntil(1000)
			vanish(n)
			n.runUntil(1005)
			assert.Empty(t, n.Standing())
			assert.Equal(t, first.ID, n.KilledIn("/a"))
			assert.Equal(t, first.ID, n.KilledBelow("/a/b"))
			assert.Empty(t, n.KilledBelow("/other"))
			n.runUntil(1060)
			assert.Empty(t, n.KilledIn("/a"))
		})
	}
}

func TestCrashLoop(t *testing.T) {
	// The kill frees everything, or one worker of several.
	for _, c := range []struct {
		left    float64
		watched bool
	}{{0, true}, {700, true}, {0, false}} {
		n, ids := newNode(), map[string]bool{}
		n.set("/a", 1000, func(t float64) float64 { return c.left + (1000-c.left)*math.Mod(t, 120)/120 })
		for round := 1.; round <= 10; round++ {
			warnings := n.runUntil(120 * round)
			require.Len(t, warnings, 1)
			assert.GreaterOrEqual(t, 120*round-warnings[0].at, 40.)
			if ids[warnings[0].ID] = true; c.watched {
				assert.Equal(t, warnings[0].ID, n.KilledIn("/a"))
			}
		}
		assert.Len(t, ids, 10)
	}
}

func TestEarlierPeaksDoNotHideALeak(t *testing.T) {
	for name, c := range map[string]struct {
		before shape
		left   float64
	}{
		"one spike at the start": {func(t float64) float64 { return 100 + 800*float64(count(t > 5 && t < 15)) }, 300},
		"bursts to 80%":          {func(t float64) float64 { return 100 + 700*float64(count(math.Mod(t, 500) < 20)) }, 90},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode()
			n.set("/a", 1000, c.before)
			require.Empty(t, n.runUntil(2900))
			n.set("/a", 1000, line(100-2900, 1))
			warnings := n.runUntil(3800)
			require.Len(t, warnings, 1)
			assert.GreaterOrEqual(t, 3800-warnings[0].at, c.left)
		})
	}
}

// A collector that starts, or wakes from a long gap, in the middle of a leak counts from then.
func TestLeakSeenFromItsMiddle(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 0.1))
	n.runUntil(100)
	n.now = 8500
	warnings := n.runUntil(10000)
	require.Len(t, warnings, 1)
	assert.Greater(t, 10000-warnings[0].at, 500.)
	assert.InEpsilon(t, 10000-warnings[0].at, warnings[0].TimeLeft.Seconds(), 0.05)
}

func TestShortGapKeepsThePast(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	n.runUntil(450)
	n.now = 600
	assert.Len(t, n.runUntil(660), 1)
}

func TestStepInAGapIsNoClimb(t *testing.T) {
	for _, gap := range []float64{15, 30, 60, 120, 300, 590} {
		n := newNode()
		n.set("/a", 1000, line(100, 0))
		n.runUntil(1000)
		n.now += gap
		n.set("/a", 1000, line(800, 0))
		assert.Empty(t, n.runUntil(n.now+3*gap), "a gap of %g s", gap)
	}
}

func TestLeakWithFewSamplesIsAnnounced(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	for ; n.now < 700; n.now += 19 {
		n.runUntil(n.now + 1)
	}
	assert.Len(t, n.warnings, 1)
}

func TestOneWarningForNestedDomains(t *testing.T) {
	const container, pod, pods, host = "/kubepods/pod/c", "/kubepods/pod", "/kubepods", ""
	for name, c := range map[string]struct {
		// room is what each of container, pod, pods and host has left at the start.
		room [4]float64
		want string
	}{
		"the container":               {[4]float64{600, 800, 900, 1000}, container},
		"a pod with one container":    {[4]float64{600, 598, 5000, 6000}, container},
		"the pod":                     {[4]float64{900, 600, 900, 1000}, pod},
		"the slice":                   {[4]float64{2000, 2000, 600, 800}, pods},
		"the slice, just before host": {[4]float64{800, 800, 600, 610}, pods},
		"the host":                    {[4]float64{800, 800, 750, 600}, host},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode()
			for i, path := range []string{container, pod, pods, host} {
				used := []float64{10, 12, 4000, 5000}[i]
				n.set(path, used+c.room[i], line(used, 1))
			}
			warnings := n.runUntil(598)
			require.Equal(t, []string{c.want}, pathsOf(warnings))
			assert.Less(t, warnings[0].at, 400.)
			assert.Len(t, n.Standing(), 1)
			assert.Equal(t, warnings[0].ID, n.KilledBelow(container))
			for i, path := range []string{container, pod, pods, host} {
				if c.room[i] <= 800 {
					assert.Equal(t, warnings[0].ID, n.KilledIn(path), "%q is close, and may be hit in its place", path)
				}
			}
		})
	}
}

// A pod and its container are read at different moments, so either can lose its climb for a while, or fall first.
func TestNoisyPodAndContainer(t *testing.T) {
	var ofPod int
	for seed := range uint64(300) {
		n, r := newNode(), random{rand.New(rand.NewPCG(seed, 0))}
		for _, path := range []string{"/pod", "/pod/c"} {
			n.set(path, 60, func(t float64) float64 { return min(math.Floor(t+r.Float64())+r.Float64(), 60) })
		}
		n.runUntil(59)
		delete(n.domains, "/pod/c")
		n.End("/pod/c")
		n.runUntil(62)
		require.Len(t, n.warnings, 1, "seed %d", seed)
		ofPod += count(n.warnings[0].Path == "/pod")
	}
	assert.LessOrEqual(t, ofPod, 3)
}

func TestOuterLimitIsNextOnceTheInnerIsRaised(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	n.set("", 1100, line(0, 1))
	require.Equal(t, []string{"/a"}, pathsOf(n.runUntil(720)))
	n.set("/a", 5000, line(0, 1))
	assert.Equal(t, []string{""}, pathsOf(n.runUntil(820)))
}

func TestSeparateCausesAreAllAnnounced(t *testing.T) {
	n := newNode()
	n.set("/small", 60, line(0, 0.1))
	n.set("", 7000, line(0, 10))
	assert.ElementsMatch(t, []string{"/small", ""}, pathsOf(n.runUntil(600)))
}

func TestContainersThatFillTheirPodTogether(t *testing.T) {
	n := newNode()
	n.set("/pod", 1800, line(0, 3))
	for _, name := range []string{"a", "b", "c"} {
		n.set("/pod/"+name, 600, line(0, 1))
	}
	assert.ElementsMatch(t, []string{"/pod/a", "/pod/b", "/pod/c"}, pathsOf(n.runUntil(600)))
}

func TestStormIsBounded(t *testing.T) {
	const domains = 500
	n := newNode()
	for i := range domains {
		n.set(fmt.Sprint("/pod", i), 120, line(0, 1))
	}
	warnings := n.runUntil(120)
	assert.InDelta(t, burst+45/refill, len(warnings), 2)
	assert.Len(t, n.Standing(), domains, "each has its metric")
	for path := range n.domains {
		n.End(path)
	}
	assert.Equal(t, domains-len(warnings), n.dropped)
	assert.Empty(t, n.Warner.domains)
	assert.Empty(t, n.rising)
}

func TestDomainIsSmall(t *testing.T) {
	assert.Less(t, unsafe.Sizeof(domain{}), uintptr(1792))
	n := newNode()
	n.set("/a", 1000, func(t float64) float64 { return 900 + math.Mod(t, 7) })
	n.runUntil(100)
	at := duration(100)
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		at += time.Second
		n.Observe(Sample{"/a", 1, at, 900 * mib, 1000 * mib})
	}))
}

func TestLevels(t *testing.T) {
	r := random{rand.New(rand.NewPCG(1, 1))}
	for range 10000 {
		a, b := r.scale(4<<10, 15<<40), r.scale(4<<10, 15<<40)
		require.InEpsilon(t, a, levelOf(a).bytes(), 0.0005)
		require.LessOrEqual(t, levelOf(min(a, b)), levelOf(max(a, b)))
	}
	assert.Equal(t, level(0), levelOf(0))
	assert.Equal(t, level(math.MaxUint16), levelOf(math.MaxUint64))
}

// FuzzSamples gives any sizes at any times, even backwards.
func FuzzSamples(f *testing.F) {
	for seed := range uint64(20) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		r, w := random{rand.New(rand.NewPCG(seed, 0))}, newWarner()
		var at float64
		for range 20 {
			capacity := []float64{0, 1, r.scale(1, 1<<62)}[r.IntN(3)]
			demand := line(capacity*r.Float64(), capacity*r.scale(0.001, 0.02))
			at = max(at+r.between(-100, 700), 0)
			for second := range 100 {
				at++
				w.Observe(Sample{At: duration(at), Demand: uint64(demand(float64(second))), Capacity: uint64(capacity)})
				for _, warning := range w.Standing() {
					require.True(t, warning.TimeLeft >= 0 && warning.TimeLeft < 72*time.Hour && warning.Over > 0, "%+v", warning)
				}
			}
		}
	})
}

func BenchmarkObserve(b *testing.B) {
	for name, demand := range map[string]shape{
		"calm":     line(600, 0),
		"sawtooth": func(t float64) float64 { return 500 + 20*math.Mod(t, 20) },
		"leak":     func(t float64) float64 { return math.Mod(t, 1000) },
	} {
		b.Run(name, func(b *testing.B) {
			w := newWarner()
			for at := 0.; b.Loop(); at++ {
				w.Observe(Sample{"/a", 1, time.Duration(at) * time.Second, uint64(demand(at) * mib), 1000 * mib})
			}
		})
	}
}
