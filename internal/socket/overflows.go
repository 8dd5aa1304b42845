//go:build linux

package socket

import (
	"maps"

	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// countedDrops is how far a UDP socket's drops have been counted. The Tracker keeps it by inode,
// since the hook and a dump may both report a drop, and only a dump gives a socket its cookie.
type countedDrops struct {
	count uint32
	// until is the last reading for which it is kept.
	until uint64
}

// riseOfDrops notes a socket's count, and returns as much of its rise since from as has not
// been counted. The kernel's count has 32 bits, and a flood makes it wrap around within hours.
func (tr *Tracker) riseOfDrops(inode, from, count uint32, readings uint64) uint64 {
	counted, found := tr.drops[inode]
	if found && int32(counted.count-from) > 0 {
		from = counted.count
	}
	risen := uint32(max(int32(count-from), 0))
	tr.drops[inode] = countedDrops{from + risen, max(counted.until, tr.readings+readings)}
	return uint64(risen)
}

// countDumpedDrops leaves out of a dumped socket's rise what the hook has reported already. previous is its count in the last dump.
func (tr *Tracker) countDumpedDrops(o *Observation, previous optional.Value[uint64]) {
	count := o.Counts.Of(Drops).OrZero()
	from, known := previous.Get()
	if !known {
		from = count - o.Risen.Of(Drops).OrZero()
	}
	if o.Inode != 0 && from|count != 0 {
		o.Risen.set(Drops, tr.riseOfDrops(o.Inode, uint32(from), uint32(count), keepDumps))
	}
}

// CountOverflows calls add with the drops that no dump has counted. The socket's last known owner
// is absent if no dump has seen it, and may be "". It must follow the Advance of the same reading.
func (tr *Tracker) CountOverflows(overflows []Overflow, add func(o *Overflow, risen Counts, cgroup optional.Value[string])) {
	for i := range overflows {
		o := &overflows[i]
		from, cgroup := o.noted.First, optional.Value[string]{}
		if e := tr.entries[o.noted.Cookie]; e != nil {
			from, cgroup = uint32(e.counts.Of(Drops).OrZero()), optional.Of(e.cgroup)
		}
		// The socket's table may be unread for a while, and a dump must not count these again then. The totals begin at the first reading.
		if drops := tr.riseOfDrops(o.inode, from, o.noted.Last, keepReadings); drops > 0 && tr.readings > 1 {
			var risen Counts
			risen.set(Drops, drops)
			add(o, risen, cgroup)
		}
	}
	maps.DeleteFunc(tr.drops, func(_ uint32, counted countedDrops) bool { return counted.until <= tr.readings })
}
