//go:build linux

package meter

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Cost is that of a whole collector over some scrapes.
type Cost struct {
	// CPU and Points are means for one scrape. CPU is user and system time, with all that runs in between.
	CPU    time.Duration
	Points int
	// Resident is the most that it had as a batch arrived, and Peak the most since its start, in bytes.
	Resident, Peak uint64
}

// Costs are repeats of one measurement.
type Costs []Cost

// CPU is the time for one scrape.
func (cs Costs) CPU(name string) Figure {
	f := cs.figure(name, Milliseconds, func(c Cost) float64 { return c.CPU.Seconds() * 1000 })
	f.Points = cs[0].Points
	return f
}

// AddedMemory is the resident memory beyond so many bytes.
func (cs Costs) AddedMemory(name string, idle uint64) Figure {
	return cs.figure(name, Mebibytes, func(c Cost) float64 { return (float64(c.Resident) - float64(idle)) / (1 << 20) })
}

// AddedPeak is AddedMemory for the peak.
func (cs Costs) AddedPeak(name string, idle uint64) Figure {
	return cs.figure(name, Mebibytes, func(c Cost) float64 { return (float64(c.Peak) - float64(idle)) / (1 << 20) })
}

func (cs Costs) figure(name, unit string, value func(Cost) float64) Figure {
	f := Figure{Name: name, Unit: unit}
	for _, c := range cs {
		f.Values = append(f.Values, value(c))
	}
	return f
}

// CPUTimeOf reads the clock of clock_getcpuclockid(3), which is finer than /proc's ticks.
func CPUTimeOf(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}

func statusOf(pid int) (procfs.ProcStatus, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}
