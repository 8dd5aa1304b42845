package forecast

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func restarted(t testing.TB, w *Warner) *Warner {
	data, err := json.Marshal(w.Save())
	require.NoError(t, err)
	var saved []Saved
	require.NoError(t, json.Unmarshal(data, &saved))
	next := newWarner()
	require.NoError(t, next.Restore(saved))
	return next
}

func (n *node) restart(t *testing.T, downtime float64) {
	n.Warner, n.now = restarted(t, n.Warner), n.now+downtime
}

func TestRestartChangesNoWarning(t *testing.T) {
	for _, k := range append(append([]kind{}, steadyLeaks...), lookAlikes...) {
		r := random{rand.New(rand.NewPCG(*firstSeed, 0))}
		trace, steady, w := k.make(r), newWarner(), newWarner()
		trace.replay(r, func(s Sample) {
			want, warn := steady.Observe(s)
			if warn || r.Float64()*s.At.Seconds() < 5 {
				w = restarted(t, w)
			}
			if got, _ := w.Observe(s); got != want {
				require.Equal(t, want, got, "%s at %s", k.name, s.At)
			}
		})
		assert.Equal(t, steady.domains["/a"].trend.levels, w.domains["/a"].trend.levels, k.name)
		assert.Equal(t, steady.domains["/a"].trend.peaks, w.domains["/a"].trend.peaks, k.name)
	}
}

func TestSlowLeakIsAnnouncedInTimeAfterARestart(t *testing.T) {
	const path = "/not\xffUTF-8"
	n := newNode()
	n.set(path, 1000, line(0, 0.1))
	require.Empty(t, n.runUntil(6000))
	n.restart(t, 120)
	warnings := n.runUntil(6700)
	require.Len(t, warnings, 1)
	assert.InEpsilon(t, 10000-warnings[0].at, warnings[0].TimeLeft.Seconds(), 0.05)
}

func TestWarningStandsAcrossARestart(t *testing.T) {
	n, first := warnedLeak(t)
	n.restart(t, 30)
	assert.Empty(t, n.Standing(), "it may have been freed meanwhile")
	n.restart(t, 30)
	require.Empty(t, n.runUntil(n.now+1))
	require.Len(t, n.Standing(), 1)
	assert.InDelta(t, 1000-n.now, n.Standing()[0].TimeLeft.Seconds(), 3)
	assert.Empty(t, n.runUntil(1000))
	assert.Equal(t, first.ID, n.KilledIn("/a"))
}

func TestUsualPeakIsRememberedAcrossARestart(t *testing.T) {
	for name, stop := range map[string]float64{"at the peak": 5500, "after it": 7000} {
		n := newNode()
		n.set("/a", 1000, func(t float64) float64 {
			switch t = math.Mod(t, 8000); {
			case t < 800:
				return t
			case t < 6000:
				return 795
			default:
				return 0
			}
		})
		require.Len(t, n.runUntil(stop), 1, name)
		n.restart(t, 30)
		assert.Empty(t, n.runUntil(20000), name)
	}
}

func TestKillDuringARestartIsNoUsualPeak(t *testing.T) {
	for name, c := range map[string]struct{ stop, downtime, killed float64 }{
		"before the warning":          {600, 450, 1000},
		"sooner than announced":       {700, 100, 750},
		"the next round is far along": {990, 590, 1000},
		"well below the limit":        {900, 5, 902},
		"one of two workers":          {900, 30, 450},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode()
			n.set("/a", 1000, line(0, 1))
			n.runUntil(c.stop)
			n.restart(t, c.downtime)
			n.set("/a", 1000, line(-c.killed, 1))
			warnings := n.runUntil(c.killed + 1000)
			require.Len(t, warnings, 1)
			assert.Greater(t, c.killed+1000-warnings[0].at, (c.killed+1000-c.stop-c.downtime)/3)
			assert.Zero(t, warnings[0].Repeats)
		})
	}
}

func TestNestedDomainsKeepTheirOneWarning(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	n.set("", 1100, line(50, 1))
	first := n.runUntil(800)
	require.Equal(t, []string{"/a"}, pathsOf(first))
	for range 10 {
		n.restart(t, 5)
		require.Empty(t, n.runUntil(n.now+5))
	}
	assert.Equal(t, first[0].ID, n.KilledIn(""))
}

func TestHostDoesNotTakeAWarningThatFellDueDuringARestart(t *testing.T) {
	n := newNode()
	n.set("/a", 1000, line(0, 1))
	n.set("", 1100, line(50, 1))
	require.Empty(t, n.runUntil(600))
	n.restart(t, 120)
	_, warn := n.Observe(Sample{"", 1, duration(n.now), uint64(50+n.now) * mib, 1100 * mib})
	assert.False(t, warn)
	assert.Equal(t, []string{"/a"}, pathsOf(n.runUntil(1000)))
}

func TestThresholdThatIsReadLateRepeatsNoWarning(t *testing.T) {
	n, first := warnedLeak(t)
	n.restart(t, 3)
	n.domains["/a"].capacity = 1250
	n.runUntil(n.now + 10)
	n.domains["/a"].capacity = 1000
	assert.Empty(t, n.runUntil(1000))
	assert.Equal(t, first.ID, n.KilledIn("/a"))
}

func TestRestoredCgroupThatHasGoneIsEnded(t *testing.T) {
	n, _ := warnedLeak(t)
	n.set("/b", 1000, line(0, 1))
	n.runUntil(701)
	n.restart(t, 5)
	n.domains["/a"].id++
	delete(n.domains, "/b")
	n.runUntil(n.now + awaitSeconds + 2)
	assert.Empty(t, n.Standing(), "another cgroup has its path")
	assert.Empty(t, n.KilledIn("/a"))
	assert.Len(t, n.Warner.domains, 1)
	assert.Empty(t, n.awaited)
}

func FuzzRestore(f *testing.F) {
	n := newNode()
	n.set("/a", 100, line(0, 1))
	n.set("", 110, line(5, 1))
	n.runUntil(80)
	seed, err := json.Marshal(n.Save())
	require.NoError(f, err)
	f.Add(seed)
	f.Add([]byte(`[{"Closed":-1},{"Told":{"IsLent":true}}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var saved []Saved
		n := newNode()
		if json.Unmarshal(data, &saved) != nil || n.Restore(saved) != nil {
			require.Empty(t, n.Warner.domains)
			return
		}
		n.set("/a", 100, line(0, 1))
		n.now = 85
		n.runUntil(n.now + awaitSeconds + 2)
		require.Len(t, n.Warner.domains, 1)
	})
}
