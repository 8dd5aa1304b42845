//go:build linux

// Package history follows the host and its cgroups over time. It keeps what
// was read, and leaves the judgement to its readers.
//
// Wherever a cgroup is named by its path, "" names the host.
package history

import (
	"slices"
	"sync"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

// History is safe for concurrent use. It reads nothing by itself: samples and
// process lists are taken while Run runs, and counters when Checkpoint is called.
type History struct {
	// Programs are the parts of a command line that lists of processes have. Set it before any other use.
	Programs process.Parts

	index *node.Index

	// mu is never held during a system call.
	mu      sync.Mutex
	domains map[string]*domain
	// hostMemory is the last sample's.
	hostMemory optional.Value[HostMemory]
	// restored has the lists of an earlier run, until the cgroups are first chosen.
	restored Lists

	idle idleCounters
}

// Past is what is known of the host, or of a cgroup with a memory limit. Both lists are oldest first.
type Past struct {
	// Domain has the limits at the last sample.
	Domain    Domain
	Samples   Samples
	Processes []ProcessList
}

// New returns an empty History of the cgroups of index.
func New(index *node.Index) *History {
	return &History{index: index, domains: map[string]*domain{"": {}}, idle: idleCounters{counters: make(map[idleKey]Counters)}}
}

// Index returns the index whose cgroups are followed.
func (h *History) Index() *node.Index {
	return h.index
}

// Before returns a copy of what is known of a cgroup that had processes at a time since boot.
// An id other than 0 must be the cgroup's. The copy may also have later samples.
func (h *History) Before(at time.Duration, path string, id uint64) Past {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.domains[path]
	// The samples of a cgroup that emptied long before are of other processes.
	if d == nil || id != 0 && id != d.ID || d.endedAt != 0 && at > d.endedAt+sampleInterval {
		return Past{}
	}
	return Past{d.past.Domain, slices.Clone(d.past.Samples), slices.Clone(d.past.Processes)}
}

// HostMemory returns the host's memory at the last sample, if there is one.
func (h *History) HostMemory() (HostMemory, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.hostMemory.Get()
}
