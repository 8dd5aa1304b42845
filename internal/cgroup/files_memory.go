//go:build linux

package cgroup

import (
	"bytes"
	"fmt"

	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/text"
)

// MemoryStat is what memory.stat says of a subtree.
type MemoryStat struct {
	// These are bytes, and do not overlap: File is without Shmem.
	Anon, File, Shmem, Kernel, Socket Count
	// These are faults and pages.
	MinorFaults, MajorFaults, AnonRefaults, FileRefaults, Scans, Steals Count

	// SwapCache is charged, and is of none of the kinds above once it is unmapped.
	SwapCache Count

	inactiveFile, swapV1 Count
}

// ParseMemoryStat parses memory.stat of v2, or the total_ lines of v1, which cover the subtree.
//
//	anon 4096
//	total_rss 4096
func ParseMemoryStat(data []byte) (MemoryStat, error) {
	var s MemoryStat
	var faults Count
	var kernelParts [5]Count
	isV1 := !bytes.HasPrefix(data, []byte("anon ")) && bytes.Contains(data, []byte("total_rss "))
	err := parseKeys(data, func(key []byte) *Count {
		key, isTotal := bytes.CutPrefix(key, []byte("total_"))
		if isTotal != isV1 {
			return nil
		}
		switch string(key) {
		case "anon", "rss":
			return &s.Anon
		case "file", "cache":
			return &s.File
		case "shmem":
			return &s.Shmem
		case "kernel":
			return &s.Kernel
		case "sock":
			return &s.Socket
		case "inactive_file":
			return &s.inactiveFile
		case "swap":
			return &s.swapV1
		case "swapcached":
			return &s.SwapCache
		case "pgfault":
			return &faults
		case "pgmajfault":
			return &s.MajorFaults
		case "workingset_refault_anon":
			return &s.AnonRefaults
		case "workingset_refault_file":
			return &s.FileRefaults
		case "pgscan":
			return &s.Scans
		case "pgsteal":
			return &s.Steals
		case "slab":
			return &kernelParts[0]
		case "kernel_stack":
			return &kernelParts[1]
		case "pagetables":
			return &kernelParts[2]
		case "percpu":
			return &kernelParts[3]
		case "vmalloc":
			return &kernelParts[4]
		}
		return nil
	})
	s.File, s.MinorFaults = optional.Minus(s.File, s.Shmem), optional.Minus(faults, s.MajorFaults)
	// Before 5.18 the kernel gives only the parts.
	if !s.Kernel.Present() && kernelParts[0].Present() {
		for _, part := range kernelParts {
			s.Kernel = optional.Of(s.Kernel.OrZero() + part.OrZero())
		}
	}
	return s, err
}

// MemoryEvent is one line of memory.events.
type MemoryEvent struct {
	Name  string
	Count uint64
}

// parseMemoryEvents keeps every key, since kernels add new ones.
//
//	oom_kill 1
func parseMemoryEvents(data []byte) ([]MemoryEvent, error) {
	events := make([]MemoryEvent, 0, bytes.Count(data, []byte("\n")))
	for name, value := range kernelfile.Pairs(data) {
		count, err := kernelfile.ParseUint(value)
		if err != nil {
			return nil, fmt.Errorf("line %.40q: %w", name, err)
		}
		events = append(events, MemoryEvent{Name: eventName(name), Count: count})
	}
	return events, nil
}

// eventName saves making and cleaning the usual names again for each cgroup.
func eventName(name []byte) string {
	for _, usual := range [...]string{"low", "high", "max", "oom", "oom_kill", "oom_group_kill"} {
		if usual == string(name) {
			return usual
		}
	}
	return text.Clean(string(name))
}

// parseOOMControl returns the kills in v1's memory.oom_control.
//
//	under_oom 0
//	oom_kill 1
func parseOOMControl(data []byte) (Count, error) {
	kills, err := kernelfile.Lookup(data, "oom_kill")
	return optional.Of(kills), err
}
