//go:build linux

package process

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

func (t *Table) scanTasks(ctx context.Context, round *Round) error {
	withWaits := (t.options.OfAll|t.options.OfDescribed)&RunQueue != 0
	groups, dropped, err := t.options.Iterator.walk(withWaits)
	if err != nil {
		return err
	}
	round.Dropped = dropped
	for i := range groups {
		if p := t.seeGroup(&groups[i]); t.admit(ctx, round, p) {
			p.raiseAll(&groups[i], &groups[i].live)
			t.complete(ctx, p)
		}
	}
	// Once pids have wrapped, a thread can come before its process's turn.
	slices.SortFunc(round.Processes, func(a, b *Process) int { return cmp.Compare(a.PID, b.PID) })
	return nil
}

// NetworkOf is the same for the processes that this round's scan saw in one network namespace, and 0 where it is unknown.
func (t *Table) NetworkOf(pid int) uint32 {
	if p := t.byPID[pid]; p != nil && t.seesAll && p.lastSeen == t.round {
		return p.network
	}
	return 0
}

func (t *Table) seeGroup(g *taskGroup) *Process {
	// The kernel's own numbers for the priority that /proc calls 0, and for nice 0.
	const priorityBase, niceBase = 100, 120
	face := g.face()
	comm, _, _ := bytes.Cut(face.Name[:], []byte{0})
	seen := sighting{
		pid: int(g.pid), parentPID: int(face.ParentPid), startTicks: face.StartNs / uint64(host.Tick), comm: comm, kernelThread: face.KernelThread,
		Instant: Instant{
			State: stateOfBits(face.State), Threads: int(face.Threads),
			Scheduling: Scheduling{
				Nice: face.StaticPriority - niceBase, Priority: face.Priority - priorityBase, Policy: int32(face.Policy), LastCPU: int32(face.Cpu),
			},
		},
	}
	if g.faceTID != g.pid {
		seen.liveTID = int(g.faceTID)
	}
	if face.VirtualPages > 0 {
		seen.Memory = optional.Of(Memory{Resident: bpf.Bytes(int64(face.ResidentPages)), Virtual: bpf.Bytes(int64(face.VirtualPages))})
	}
	p := t.see(&seen)
	p.noticeExec(face.Execs)
	p.network = face.Network
	if face.CgroupId != p.cgroupID {
		p.cgroupID = face.CgroupId
		p.fresh &^= membership
		// This stands if the process is gone before its own file is read, or is a zombie.
		if parent := t.byPID[p.ParentPID]; parent != nil && parent.cgroupID == p.cgroupID {
			set(p, &p.Cgroup, parent.Cgroup)
		}
	}
	// These change without a sign.
	if t.isDueForRefresh(p, refreshRounds) {
		p.fresh &^= Args | DescriptorLimit
	}
	t.setUser(p, face.Uid)
	p.fresh |= User | IO | Switches | RunQueue
	return p
}

// stateOfBits reads a task's state and exit state as /proc does.
func stateOfBits(state uint32) State {
	const (
		interruptible, uninterruptible, stopped, traced = 0x1, 0x2, 0x4, 0x8
		dead, zombie, parked, noLoad                    = 0x10, 0x20, 0x40, 0x400
		waitsForLock, frozen                            = 0x1000, 0x8000
	)
	switch {
	case state&(dead|zombie) != 0:
		return Defunct
	case state&(stopped|traced) != 0:
		return Stopped
	case state&(parked|noLoad) != 0:
		return Sleeping
	case state&(uninterruptible|waitsForLock|frozen) != 0:
		return Uninterruptible
	case state&interruptible != 0:
		return Sleeping
	default:
		return Running
	}
}

// raiseAll takes what BPF has read. Of the process's system calls, those of own are known not to be a child's.
func (u *Usage) raiseAll(g *taskGroup, own *tasksUsage) {
	const blockBytes = 512
	totals, all := &g.totals, g.totals.Gone
	all.add(&g.live)

	// First as /proc would show it now, then as it follows from what was counted before.
	remembered := cpuTime{totals.ShownUserNs, totals.ShownSystemNs}
	current := divide(all.RuntimeNs, cpuTime{all.UserNs, all.SystemNs}, remembered)
	u.raiseCPU(divide(all.RuntimeNs, current, cpuTime{u.Total.values[UserTime], u.Total.values[SystemTime]}))
	u.settled.expect(remembered, current)
	u.raise(MinorFaults, all.MinorFaults)
	u.raise(MajorFaults, all.MajorFaults)
	u.raise(VoluntarySwitches, all.VoluntarySwitches)
	u.raise(InvoluntarySwitches, all.InvoluntarySwitches)
	if totals.HasIo {
		u.raiseIO(&ioReading{
			total:             ioCounts{all.DiskRead, all.DiskWritten, all.SyscallRead, all.SyscallWritten},
			childFaultsBefore: totals.ChildFaults, childFaultsAfter: totals.ChildFaults,
			ownAtLeast: optional.Of(ioCounts{
				totals.GoneBlocksRead*blockBytes + g.live.DiskRead, totals.GoneBlocksWritten*blockBytes + g.live.DiskWritten,
				own.SyscallRead, own.SyscallWritten,
			}),
		})
	}
	if totals.HasRunQueue && len(g.waits) > 0 {
		sums := u.nextThreadPass()
		for _, wait := range g.waits {
			sums.add(int(wait.tid), 0, 0, wait.time)
		}
		u.raise(RunQueueTime, sums.runQueue)
	}
}
