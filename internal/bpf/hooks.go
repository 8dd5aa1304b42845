//go:build linux

package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Hooks are a group of programs that are attached to tracepoints, and their maps.
type Hooks struct {
	*ebpf.Collection
	tracepoints []tracepoint
	links       []link.Link
}

type tracepoint struct {
	name    string
	program *ebpf.Program
}

// Attach loads programs and attaches them.
func Attach(spec *ebpf.CollectionSpec, shared map[string]*ebpf.Map, programs ...string) (*Hooks, error) {
	h, err := Load(spec, shared, programs...)
	if err != nil {
		return nil, err
	}
	if err := h.Attach(); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Load loads only the named programs of spec, which it changes. The maps
// in shared replace those of the same names. Its errors are explained.
func Load(spec *ebpf.CollectionSpec, shared map[string]*ebpf.Map, programs ...string) (*Hooks, error) {
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return !slices.Contains(programs, name) })
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, Explain(err)
	}
	for _, m := range spec.Maps {
		// Each CPU holds back 128 entries of an LRU map, so a small one evicts live
		// entries. A map with one entry is not in use.
		if m.Type == ebpf.LRUHash && m.MaxEntries > 1 {
			m.MaxEntries += 128 * uint32(cpus)
		}
	}
	AllowMaps()
	h := new(Hooks)
	if h.Collection, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: shared}); err != nil {
		return nil, Explain(err)
	}
	for _, name := range programs {
		h.tracepoints = append(h.tracepoints, tracepoint{spec.Programs[name].AttachTo, h.Programs[name]})
	}
	return h, nil
}

// Attach attaches the programs in the order in which Load was given them. Its errors are explained.
func (h *Hooks) Attach() error {
	for _, t := range h.tracepoints {
		attached, err := attach(t.program, t.name)
		if err != nil {
			return Explain(fmt.Errorf("attach to %s: %w", t.name, err))
		}
		h.links = append(h.links, attached)
	}
	return nil
}

// attach takes the names that a raw tracepoint has had, separated by commas.
func attach(program *ebpf.Program, tracepoint string) (attached link.Link, err error) {
	if program.Type() == ebpf.Tracing {
		return link.AttachTracing(link.TracingOptions{Program: program})
	}
	for name := range strings.SplitSeq(tracepoint, ",") {
		if attached, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program}); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return attached, err
}

// Counter returns a global __u64 of the programs. It makes no system call.
func (h *Hooks) Counter(name string) (count uint64) {
	_ = h.Variables[name].Get(&count) // this is mapped memory on every kernel that can load the programs
	return count
}

// Skipped returns how often the kernel did not run a program. Linux 5.10 does not say.
func (h *Hooks) Skipped() (misses uint64) {
	for _, program := range h.Programs {
		if stats, err := program.Stats(); err == nil {
			misses += stats.RecursionMisses
		}
	}
	return misses
}

// Detach stops the programs, and leaves their maps readable.
func (h *Hooks) Detach() {
	for _, attached := range slices.Backward(h.links) {
		_ = attached.Close()
	}
	h.links = nil
}

// Close detaches and unloads everything.
func (h *Hooks) Close() {
	h.Detach()
	h.Collection.Close()
}
