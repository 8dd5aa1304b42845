//go:build linux

package cgroup

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Count is a number that a kernel may not have.
type Count = optional.Value[uint64]

func parseCount(data []byte) (Count, error) {
	count, err := kernelfile.ParseUint(data)
	return optional.Of(count), err
}

// parseLimit gives nothing for no limit: v2 prints "max", and v1 prints -1 or
// the largest multiple of the page size.
func parseLimit(data []byte) (Count, error) {
	const unlimitedV1 = 1 << 62
	if word := string(bytes.TrimSpace(data)); word == "max" || word == "-1" {
		return Count{}, nil
	}
	limit, err := kernelfile.ParseUint(data)
	if err != nil || limit >= unlimitedV1 {
		return Count{}, err
	}
	return optional.Of(limit), nil
}

// parseProtection gives nothing for 0, which protects nothing.
func parseProtection(data []byte) (Count, error) {
	if string(bytes.TrimSpace(data)) == "0" {
		return Count{}, nil
	}
	return parseLimit(data)
}

// parsePopulated parses cgroup.events.
//
//	populated 1
func parsePopulated(data []byte) (bool, error) {
	populated, err := kernelfile.Lookup(data, "populated")
	return populated != 0, err
}

// CPUTime is in microseconds. A time.Duration would overflow after a year on 300 CPUs.
type CPUTime struct {
	UserMicros, SystemMicros uint64
}

// Throttling is the effect of a cgroup's own CPU quota.
type Throttling struct {
	Periods, ThrottledPeriods, ThrottledMicros uint64
}

type cpuStat struct {
	time       optional.Value[CPUTime]
	throttling optional.Value[Throttling]
}

// parseCPUStat parses cpu.stat. v1 has only the throttling, in nanoseconds, and
// v2 has that only with the cpu controller.
//
//	user_usec 1500
//	nr_periods 10
func parseCPUStat(data []byte) (cpuStat, error) {
	var user, system, periods, throttled, micros, nanos Count
	err := parseKeys(data, func(key []byte) *Count {
		switch string(key) {
		case "user_usec":
			return &user
		case "system_usec":
			return &system
		case "nr_periods":
			return &periods
		case "nr_throttled":
			return &throttled
		case "throttled_usec":
			return &micros
		case "throttled_time":
			return &nanos
		}
		return nil
	})
	var stat cpuStat
	if user.Present() && system.Present() {
		stat.time = optional.Of(CPUTime{user.OrZero(), system.OrZero()})
	}
	// A cgroup that has never had a quota has had no periods.
	if periods.OrZero() > 0 && throttled.Present() && (micros.Present() || nanos.Present()) {
		stat.throttling = optional.Of(Throttling{periods.OrZero(), throttled.OrZero(), micros.OrZero() + nanos.OrZero()/1000})
	}
	return stat, err
}

// parseKeys fills in the counts that fieldOf returns for the keys of a file. Most
// lines are not wanted, and kernelfile.Pairs would take twice as long over them.
func parseKeys(data []byte, fieldOf func(key []byte) *Count) error {
	for line := range bytes.Lines(data) {
		key, value, _ := bytes.Cut(line, []byte{' '})
		if field := fieldOf(key); field != nil {
			var err error
			if *field, err = parseCount(value); err != nil {
				return fmt.Errorf("line %s: %w", key, err)
			}
		}
	}
	return nil
}

// parseCPUAcctStat parses v1's cpuacct.stat, which counts ticks.
//
//	user 15
//	system 7
func parseCPUAcctStat(data []byte) (optional.Value[CPUTime], error) {
	user, userErr := kernelfile.Lookup(data, "user")
	system, systemErr := kernelfile.Lookup(data, "system")
	tick := uint64(host.Tick.Microseconds())
	return optional.Of(CPUTime{UserMicros: user * tick, SystemMicros: system * tick}), errors.Join(userErr, systemErr)
}

// parseCPUMax returns the limit in cpu.max as a number of CPUs.
//
//	50000 100000
func parseCPUMax(data []byte) (optional.Value[float64], error) {
	quotaField, periodField, _ := bytes.Cut(data, []byte(" "))
	quota, quotaErr := parseLimit(quotaField)
	period, periodErr := parseCount(periodField)
	return cpusOf(quota, period), errors.Join(quotaErr, periodErr)
}

func cpusOf(quota, period Count) optional.Value[float64] {
	if !quota.Present() || period.OrZero() == 0 {
		return optional.Value[float64]{}
	}
	return optional.Of(float64(quota.OrZero()) / float64(period.OrZero()))
}

// parseShares turns v1's cpu.shares into a weight as the kernel does: 1024 is 100.
func parseShares(data []byte) (Count, error) {
	const maxWeight = 10_000
	shares, err := kernelfile.ParseUint(data)
	return optional.Of(max((min(shares, maxWeight*1024/100)*100+512)/1024, 1)), err
}
