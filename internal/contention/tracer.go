//go:build linux

package contention

import (
	"errors"
	"time"

	"github.com/cilium/ebpf"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
)

// Tracer is the hooks for one trace.
type Tracer struct {
	hooks *bpf.Hooks
}

// Load loads the hooks of the scheduler, of the block layer, or both. That takes
// long on a starved host, since it parses the kernel's types. Stop must follow.
func Load(cpus, disks bool) (*Tracer, error) {
	spec, err := loadContention()
	if err != nil {
		return nil, err
	}
	var programs []string
	if cpus {
		count, err := ebpf.PossibleCPU()
		if err != nil {
			return nil, err
		}
		spec.Maps[contentionMapTimelines].MaxEntries = uint32(count)
		// The switch comes first, so that no wait is begun and never ended.
		programs = append(programs, contentionProgOnSwitch, contentionProgOnWakeup, contentionProgOnWakeupNew)
	} else {
		spec.Maps[contentionMapWaiters].MaxEntries, spec.Maps[contentionMapWaits].MaxEntries = 1, 1
	}
	if disks {
		programs = append(programs, contentionProgOnDirty, contentionProgOnBio)
	} else {
		spec.Maps[contentionMapWriters].MaxEntries, spec.Maps[contentionMapTransfers].MaxEntries = 1, 1
	}
	hooks, err := bpf.Load(spec, nil, programs...)
	if err != nil {
		return nil, err
	}
	return &Tracer{hooks}, nil
}

// Start attaches the hooks, which should then be stopped soon.
func (t *Tracer) Start() error {
	return t.hooks.Attach()
}

// Stop unloads the hooks, and returns what they have seen.
func (t *Tracer) Stop() (Trace, error) {
	t.hooks.Detach()
	defer t.hooks.Close()
	trace := Trace{Lost: int(t.hooks.Counter(contentionVarLost))}
	waitsErr := bpf.Each(t.hooks.Maps[contentionMapWaits], func(key *contentionWaitKey, nanos *uint64) {
		// A task waits for an idle CPU while that wakes up, or while a quota holds the task back.
		if key.Runner.Idle == 0 {
			trace.Waits = append(trace.Waits, Wait{key.WaiterCgroup, ownerOf(&key.Runner), time.Duration(*nanos)})
		}
	})
	transfersErr := bpf.Each(t.hooks.Maps[contentionMapTransfers], func(key *contentionTransferKey, counts *contentionTransferCounts) {
		trace.Transfers = append(trace.Transfers, Transfer{ownerOf(&key.Owner), bpf.Name(key.Disk[:]), counts.Bytes, counts.Operations})
	})
	return trace, errors.Join(waitsErr, transfersErr)
}

func ownerOf(owner *contentionOwner) Owner {
	return Owner{CgroupID: owner.Cgroup, Process: bpf.Name(owner.Name[:]), KernelThread: owner.KernelThread != 0}
}
