package process

import (
	"math/bits"

	"github.com/kernelwatch/kernelwatch/internal/host"
)

// cpuTime is in nanoseconds.
type cpuTime struct {
	user, system uint64
}

// inTicks cuts each part as /proc does.
func (c cpuTime) inTicks() cpuTime {
	const tick = uint64(host.Tick)
	return cpuTime{user: c.user - c.user%tick, system: c.system - c.system%tick}
}

// after moves time between the parts so that neither is below what was shown.
func (c cpuTime) after(shown cpuTime) cpuTime {
	return divide(c.user+c.system, c, shown)
}

// divide splits the scheduler's exact run time as the ticks fell, and keeps both
// parts from going below what was shown before. /proc does the same.
func divide(runtime uint64, ticks, shown cpuTime) cpuTime {
	if shown.user+shown.system >= runtime {
		return shown
	}
	var system uint64
	if ticks.system > 0 && ticks.user+ticks.system >= ticks.system {
		high, low := bits.Mul64(ticks.system, runtime)
		system, _ = bits.Div64(high, low, ticks.user+ticks.system)
	}
	system = min(max(system, shown.system), runtime-shown.user)
	return cpuTime{user: runtime - system, system: system}
}

// settledCPU is a process's CPU time in whole ticks, as the kernel has divided it.
// A later division can give a mode less, unless someone remembers the earlier one.
// The kernel does for each that /proc has shown, and its memory outlasts a restart of ours.
type settledCPU struct {
	// shown never goes down. due is what /proc would show if it were read.
	shown, due cpuTime
}

// expect takes the kernel's last division, and the one that it would make now.
func (s *settledCPU) expect(remembered, current cpuTime) {
	s.shown = remembered.inTicks().after(s.shown)
	s.due = current.after(s.shown).inTicks()
}

func (s *settledCPU) isBehind() bool {
	return s.due != s.shown
}

func (s *settledCPU) settle(reading cpuTime) {
	s.shown = reading.after(s.shown)
	s.due = s.shown
}
