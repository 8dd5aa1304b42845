// Package oom says what is known about an OOM kill, whichever way it was seen.
// Its subpackages see kills: probe through BPF, kmsg in the kernel log and
// counters in cgroup files; watch runs the best of them that works.
package oom

import (
	"syscall"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
	"github.com/kernelwatch/kernelwatch/internal/reclaim"
)

// Backend is a way to see kills.
type Backend string

// The backends, the best first.
const (
	BPF      Backend = "bpf"
	Kmsg     Backend = "kmsg"
	Counters Backend = "counters"
)

// KernelKiller is the Killer of the kernel's own OOM kills.
const KernelKiller = "kernel"

// Scope says whose memory ran out.
type Scope string

// The scopes of a kill.
const (
	CgroupScope  Scope = "cgroup"
	HostScope    Scope = "host"
	UnknownScope Scope = "unknown"
)

// Kill is the killing of one process or, from the counters, one rise of the
// kernel's count. Names are clean, cgroup paths not yet; either is empty where unknown.
type Kill struct {
	ID, IncidentID string
	Time           time.Time
	Backend        Backend
	Killer         string
	// Recovered marks a kill from before the collector started.
	Recovered bool

	Cgroup string
	Victim optional.Value[Victim]
	// KernelCount is how far the kernel's counter rose, where there is no Victim.
	KernelCount int
	// GPUMemory is added by the receiver, not by a backend.
	GPUMemory []GPUMemory

	// OnNode is set only by BPF, for a node that has a pid namespace of its own.
	OnNode NodePIDs

	// OfGroup says that the victim's whole cgroup is known to die with it.
	OfGroup bool
	// Members are the processes of the victim's cgroup as they were at the kill, and the trigger if it is
	// in the domain. Only BPF lists them, for the first kill of an incident, and it may miss some.
	Members []process.Footprint

	// Pressure is the share of time stalled on memory, if that is what a killer in user space killed for.
	Pressure optional.Value[float64]

	Trigger Trigger
	Scope   Scope
	Domain  Domain
	Reclaim optional.Value[reclaim.Profile]
	// WarningID is that of the warning that foretold the kill. It is added by the receiver.
	WarningID string
	// Explanation is added after the backend.
	Explanation Explanation
}

// Processes is how many processes the kill stands for.
func (k *Kill) Processes() int {
	return max(k.KernelCount, 1)
}

// NodePIDs are the ids of a victim and its trigger in a node's own pid namespace, or 0.
type NodePIDs struct {
	PID, TID, TriggerPID int
}

// UseNodePIDs replaces the kernel's global ids, which on such a node are those of other processes.
func (k *Kill) UseNodePIDs() {
	if victim, known := k.Victim.Get(); known {
		victim.PID, victim.TID = k.OnNode.PID, k.OnNode.TID
		k.Victim = optional.Of(victim)
	}
	if k.Trigger.PID.Present() && k.OnNode.TriggerPID != 0 {
		k.Trigger.PID = optional.Of(k.OnNode.TriggerPID)
	} else {
		k.Trigger.PID = optional.Value[int]{}
	}
}

// Victim is a killed process, as it was at the kill. Sizes are in bytes.
type Victim struct {
	// PID and TID are 0 if they are unknown on the node.
	PID, TID         int
	VPID             optional.Value[int]
	Name, Executable string
	process.Program
	Created  optional.Value[time.Time]
	UID      uint32
	ScoreAdj int

	AnonRSS, FileRSS, ShmemRSS, Virtual uint64
	Swap                                optional.Value[uint64]
}

// Resident adds up the victim's resident memory.
func (v *Victim) Resident() uint64 {
	return v.AnonRSS + v.FileRSS + v.ShmemRSS
}

// GPUMemory is what a victim held on the GPU with that UUID.
type GPUMemory struct {
	UUID  string
	Bytes optional.Value[uint64]
}

// Trigger is the process whose allocation failed.
type Trigger struct {
	PID  optional.Value[int]
	Name string
}

// Exit is the end of a victim's last thread.
type Exit struct {
	ID   string
	Time time.Time
	// Kill is without its reclaim profile.
	Kill   Kill
	Status syscall.WaitStatus
}

// What the backends can drop. The values are public: they are the item attribute of kernelwatch.dropped.
const (
	LostEvictions      = "evictions"       // they came faster than they could be explained
	LostKills          = "kills"           // the ring buffer or a map was full, and the kernel log did not help
	LostExits          = "exits"           // likewise, or the victim never exited
	LostLogRecords     = "kernel_log"      // the kernel overwrote them unread
	LostUsageHistories = "histories"       // too many cgroups have limits
	LostCgroupCounters = "cgroup_counters" // too many cgroups have counts
)
