//go:build linux

package receiver

import (
	"cmp"
	"maps"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/descriptor"
	"github.com/kernelwatch/kernelwatch/internal/process"
	"github.com/kernelwatch/kernelwatch/internal/text"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// maxLockSeries bounds the series of one resource, which has one for each holder that it waits for.
const maxLockSeries = 64

// lockSeries has the holder that its metric names: a pid, a set, or none.
type lockSeries struct {
	descriptor.LockKind
	waiting   bool
	holderPID int
	holderSet process.SetKey
}

type lockCounts struct {
	locks map[lockSeries]int
}

func (c *lockCounts) addLock(series lockSeries) {
	if c.locks == nil {
		c.locks = make(map[lockSeries]int)
	}
	c.locks[series]++
}

// emitLocks gives the points of the host, and adds to the holdings.
func (t *descriptorTally) emitLocks() {
	r, b := t.reading, t.reading.builder
	var all lockCounts
	for _, lock := range r.locks {
		all.addLock(lockSeries{LockKind: lock.LockKind, waiting: lock.Waiting})
		p := t.members[lock.PID]
		if p != nil {
			t.ofProcess[p].addLock(lockSeries{LockKind: lock.LockKind, waiting: lock.Waiting, holderPID: lock.HolderPID})
		}
		if set := t.setOf(p); set != nil {
			series := lockSeries{LockKind: lock.LockKind, waiting: lock.Waiting}
			if holder := t.setOf(t.members[lock.HolderPID]); holder != nil {
				series.holderSet = holder.SetKey
			}
			t.ofSet[set].addLock(series)
		}
	}
	waiters := func(now pcommon.Timestamp, count int64, mechanism, mode, kind string, _ ...metadata.MetricAttributeOption) {
		b.RecordSystemFilesystemLockWaiterCountDataPoint(now, count, mechanism, mode, kind)
	}
	lockPoints{b.RecordSystemFilesystemLockCountDataPoint, waiters}.record(r, &all)
	emit(b, r.resources.ofHost(), r.shared.host.BootTime)
}

type lockPoints struct {
	held    func(now pcommon.Timestamp, count int64, mechanism, mode, kind string)
	waiters func(now pcommon.Timestamp, count int64, mechanism, mode, kind string, holder ...metadata.MetricAttributeOption)
}

func (p lockPoints) record(r *socketReading, counts *lockCounts) {
	for _, series := range firstOf(r, "lock_series", slices.SortedFunc(maps.Keys(counts.locks), compareLockSeries), maxLockSeries) {
		if count := int64(counts.locks[series]); series.waiting {
			p.waiters(r.timestamp, count, series.Mechanism, series.Mode, series.Type, series.holder()...)
		} else {
			p.held(r.timestamp, count, series.Mechanism, series.Mode, series.Type)
		}
	}
}

func (s *lockSeries) holder() []metadata.MetricAttributeOption {
	switch {
	case s.holderPID != 0:
		return []metadata.MetricAttributeOption{metadata.WithFileLockHolderPidMetricAttribute(int64(s.holderPID))}
	case s.holderSet != process.SetKey{}:
		return []metadata.MetricAttributeOption{
			metadata.WithFileLockHolderCgroupPathMetricAttribute(text.Clean(s.holderSet.Cgroup)),
			metadata.WithFileLockHolderProcessSetNameMetricAttribute(s.holderSet.Name),
		}
	default:
		return nil
	}
}

func compareLockSeries(a, b lockSeries) int {
	return cmp.Or(cmp.Compare(a.holderPID, b.holderPID), compareSets(a.holderSet, b.holderSet), cmp.Compare(oneIf(a.waiting), oneIf(b.waiting)),
		cmp.Compare(a.Mechanism, b.Mechanism), cmp.Compare(a.Mode, b.Mode), cmp.Compare(a.Type, b.Type))
}

func compareSets(a, b process.SetKey) int {
	return cmp.Or(cmp.Compare(a.Cgroup, b.Cgroup), cmp.Compare(a.Name, b.Name))
}
