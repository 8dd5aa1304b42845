//go:build linux

package history

import (
	"cmp"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

const (
	// statInterval is the longest time between readings of memory.stat while the usage changes at all, and
	// calmStatInterval while it does not. Page cache can give way to other memory with little change of the usage.
	statInterval, calmStatInterval = 15 * time.Second, time.Minute
	// vmstatInterval spaces the readings of /proc/vmstat, which is long.
	vmstatInterval = 5 * time.Second
)

// sampleHost reports whether any task may have stalled since the last call.
func (s *sampler) sampleHost(d *domain) bool {
	memory, err := s.reader.HostMemory()
	if err != nil {
		return true
	}
	next := Sample{Usage: memory.Used, Unreclaimable: optional.Of(memory.Used), Stalled: s.reader.Stalled(s.listing.Mounts, "")}
	if memory.Kinds.Anon.Present() {
		if memory.SwapFree != s.hostMemory.OrZero().SwapFree {
			s.compressed = s.reader.compressed()
		}
		memory.Kinds.TakeCompressed(s.compressed)
		next.Kinds, next.Swapped = new(memory.Kinds), memory.Kinds.Swapped()
	}
	stalled := !next.Stalled.Present() || next.Stalled != d.last.Stalled
	if next.At = host.BootClock.Now(); stalled && d.last.At != 0 && next.At-d.lastStat.At >= vmstatInterval {
		next.Refaulted, d.lastStat = s.reader.Refaulted(s.listing.Mounts, ""), next
	}
	d.Max, d.SwapRoom = optional.Of(memory.Total), memory.SwapFree
	s.mu.Lock()
	s.hostMemory = optional.Of(memory)
	s.mu.Unlock()
	s.keep(d, next)
	return stalled
}

// sampleCgroup mostly takes one system call: a cgroup cannot stall unless the host counts it too.
func (s *sampler) sampleCgroup(d *domain, hostStalled bool) {
	usage, err := d.usage.Number()
	if err != nil {
		s.end(d)
		s.settled, s.maxListingAge = false, 0 // it may be there again, as another cgroup
		return
	}
	next := Sample{At: host.BootClock.Now(), Usage: usage, Stalled: d.last.Stalled}
	if d.last.At == 0 || hostStalled && (next.Stalled.Present() || s.ticks%relistTicks == 0) {
		next.Stalled = s.reader.Stalled(s.listing.Mounts, d.Path)
	}
	moved := max(usage, d.lastStat.Usage) - min(usage, d.lastStat.Usage)
	needsStat := d.needsStat(&next, moved)
	// A forecast by a limit that has just been changed would be wrong.
	if (needsStat && usage > d.lastStat.Usage || s.IsAtRisk != nil && s.IsAtRisk(d.Path)) && !s.readLimits(d) {
		s.settled = false // the next tick ends it, if it has really lost its limit
		return
	}
	switch {
	case !needsStat:
		next.Kinds, next.Unreclaimable, next.Swapped = d.lastStat.Kinds, d.lastStat.Unreclaimable, d.lastStat.Swapped
	case s.statBudget > 0 || moved >= d.Limit()/10:
		s.statBudget--
		s.readStat(d, &next)
	}
	d.SwapRoom = s.hostMemory.OrZero().SwapFree
	if limit, limited := d.swapLimit.Get(); limited {
		d.SwapRoom = min(d.SwapRoom, limit-min(d.lastStat.Swapped.OrZero(), limit))
	}
	s.keep(d, next)
}

// readLimits reports whether it has found a limit.
func (s *sampler) readLimits(d *domain) bool {
	group := cgroup.Cgroup{Path: d.Path}
	limits := s.listing.Mounts.NewReader(&s.reader.files, cgroup.Selection{Files: cgroup.MemoryMax | cgroup.MemoryHigh})
	if limits.Read(&group, nil); limits.LackedResources() {
		return true // the last ones are the best guess
	}
	if !cmp.Or(group.Memory.Limit, group.Memory.High).Present() {
		return false
	}
	d.Max, d.High = group.Memory.Limit, group.Memory.High
	return true
}

// needsStat reports whether the kinds may have changed. At the limit they change while the usage only wavers.
func (d *domain) needsStat(next *Sample, moved uint64) bool {
	age := next.At - d.lastStat.At
	return d.lastStat.At == 0 || age >= calmStatInterval || next.Stalled != d.last.Stalled ||
		moved > 0 && (moved >= d.Limit()/100 || d.isNearlyFull(next.Usage) || age >= statInterval)
}

func (s *sampler) readStat(d *domain, next *Sample) {
	files := cgroup.MemoryCurrent | cgroup.MemoryStatFile | s.ifSwap(cgroup.SwapCurrent)
	memory := s.listing.Mounts.Read(&s.reader.files, d.Path, cgroup.Selection{Files: files}).Memory
	next.At, next.Refaulted = host.BootClock.Now(), refaulted(memory.AnonRefaults, memory.FileRefaults)
	if usage, known := memory.Usage.Get(); known && memory.Anon.Present() {
		if files&cgroup.SwapCurrent == 0 {
			memory.Swap = optional.Of[uint64](0)
		}
		kinds := KindsOf(&memory.MemoryStat, memory.Swap)
		next.Usage, next.Kinds, next.Unreclaimable, next.Swapped = usage, &kinds, kinds.Unreclaimable(usage), kinds.Swapped()
	}
	d.lastStat = *next
}

// ifSwap returns files if the host has swap.
func (s *sampler) ifSwap(files cgroup.Files) cgroup.Files {
	if s.hostMemory.OrZero().SwapTotal == 0 {
		return 0
	}
	return files
}

// KindsOf takes the kinds from a cgroup's memory.stat.
func KindsOf(stat *cgroup.MemoryStat, swap optional.Value[uint64]) Kinds {
	kinds := Kinds{
		Anon: stat.Anon, File: stat.File, Shmem: stat.Shmem, Kernel: stat.Kernel, Socket: stat.Socket, HugePages: stat.HugePages,
		SlabReclaimable: stat.SlabReclaimable, Swap: swap, SwapCache: stat.SwapCache, Evictable: stat.Evictable(),
	}
	kinds.TakeCompressed(stat.Zswap.OrZero())
	return kinds
}

// keep takes a sample that was dated after its reading, so that one from after a kill is never taken to be from before it.
func (s *sampler) keep(d *domain, next Sample) {
	d.last = next
	s.mu.Lock()
	d.past.Domain, d.past.Samples = d.Domain, d.past.Samples.add(next, s.Window)
	d.raiseHighestDemand(&next)
	s.mu.Unlock()
	if s.OnSample != nil {
		s.OnSample(d.Domain, next)
	}
}
