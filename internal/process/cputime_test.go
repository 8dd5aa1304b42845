package process

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestDivideKeepsTheSumAndNeverGoesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var runtime uint64
		var ticks, shown cpuTime
		for range 10 {
			more := func() uint64 { return rapid.Uint64Max(1<<56).Draw(t, "more") }
			runtime, ticks = runtime+more(), cpuTime{ticks.user + more(), ticks.system + more()}
			next := divide(runtime, ticks, shown)
			require.Equal(t, runtime, next.user+next.system)
			require.True(t, next.user >= shown.user && next.system >= shown.system)
			shown = next
		}
	})
	assert.Equal(t, cpuTime{75, 25}, divide(100, cpuTime{3, 1}, cpuTime{}))
	assert.Equal(t, cpuTime{100, 0}, divide(100, cpuTime{}, cpuTime{}))
}

// The process runs between ticks and on them, others read its stat, and the receiver restarts.
func TestSettledTimeOutlastsRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var runtime uint64
		var ticks, remembered, before cpuTime
		var settled settledCPU
		readStat := func() cpuTime {
			remembered = divide(runtime, ticks, remembered)
			return remembered.inTicks()
		}
		for range 30 {
			runtime += rapid.Uint64Range(0, 40).Draw(t, "ran") * uint64(time.Millisecond)
			ticks.user += rapid.Uint64Max(2).Draw(t, "user")
			ticks.system += rapid.Uint64Max(2).Draw(t, "system")
			switch rapid.IntRange(0, 3).Draw(t, "what") {
			case 0:
				settled = settledCPU{}
			case 1:
				readStat()
			}
			current := divide(runtime, ticks, remembered)
			settled.expect(remembered, current)
			require.Equal(t, current.inTicks() != remembered.inTicks(), settled.isBehind(), "only a new tick needs a read")
			if settled.isBehind() {
				settled.settle(readStat())
			}
			require.Equal(t, current.inTicks(), settled.shown)
			require.Equal(t, settled.shown, settled.shown.atLeast(before))
			before = settled.shown
		}
	})
}

func TestUnreadTimeNeitherFallsNorOutrunsTheProcess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var runtime uint64
		var settled settledCPU
		for range 30 {
			runtime += rapid.Uint64Range(0, 40).Draw(t, "ran") * uint64(time.Millisecond)
			system, before := rapid.Uint64Max(runtime).Draw(t, "system"), settled.shown
			settled.expect(cpuTime{}, cpuTime{runtime - system, system})
			settled.settle(settled.due)
			require.Equal(t, settled.shown, settled.shown.atLeast(before))
			require.Less(t, runtime-settled.shown.user-settled.shown.system, uint64(20*time.Millisecond))
		}
	})
}
