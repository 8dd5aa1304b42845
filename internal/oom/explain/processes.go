//go:build linux

package explain

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

// namedProcesses is how many processes a record names.
const namedProcesses = 5

// member is a process of the domain at the kill.
//
// Only a walk of its page tables would show what a forked child shares, and the kill frees those.
// So that is worked out from its parent's size at the fork, and from how much more the processes hold than the domain.
type member struct {
	process.Footprint
	// parent is nil unless it is in the domain.
	parent *member
	// inherited is the most that it can have had from its parent, and stillShared what is left of that.
	inherited, stillShared int64
}

// own is the anonymous memory that is its alone, in swap or not. What is shared counts for the parent.
func (m *member) own() int64 {
	return int64(m.Held()) - m.stillShared
}

// processesAtKill takes each process from the best source that has it: BPF, the kill's own line, /proc just after, or the last list.
func (e *evidence) processesAtKill(after []process.Footprint) []process.Footprint {
	var last []process.Footprint
	if lists := e.past.Processes; len(lists) > 0 {
		last = lists[len(lists)-1].Largest
	}
	all, index := make([]process.Footprint, 0, len(after)+1), make(map[int]int)
	victim, hasVictim := e.Victim.Get()
	add := func(p process.Footprint) {
		// A victim whose pid is unknown on this node must not pass for its own neighbor.
		mayBeVictim := hasVictim && victim.PID == 0 && p.PID != 0 && p.Name == victim.Name
		if i, found := index[p.PID]; found {
			all[i].Cgroup, all[i].Program = cmp.Or(all[i].Cgroup, p.Cgroup), cmp.Or(all[i].Program, p.Program)
		} else if !mayBeVictim {
			index[p.PID], all = len(all), append(all, p)
		}
	}
	for _, p := range e.Members {
		add(p)
	}
	if hasVictim {
		p := process.Footprint{PID: victim.PID, Started: e.victimStarted}
		for _, earlier := range slices.Concat(after, last, e.Members) {
			if earlier.PID == victim.PID {
				p = earlier
			}
		}
		p.Name, p.Cgroup, p.Resident, p.Anon, p.Shmem = victim.Name, e.Cgroup, victim.Resident(), victim.AnonRSS, victim.ShmemRSS
		p.Program = process.Program{} // it may have called exec since it was listed
		p.Swap = cmp.Or(victim.Swap, optional.Of(p.Swap)).OrZero()
		add(p)
		all[index[p.PID]] = p
	}
	// The rest of a group is dying, so the last list has its sizes. A process without a cgroup exited while it was listed.
	for _, p := range last {
		if e.OfGroup && (len(e.Members) == 0 || p.Cgroup != e.Cgroup && p.Cgroup != "") {
			add(p)
		}
	}
	for _, p := range after {
		// A start is known only to the tick, and a stop command can start within the tick of the kill.
		if _, found := index[p.PID]; found || p.Started+host.Tick <= e.at {
			add(p)
		}
	}
	// The trigger is often the next to die, and then only the last list has its cgroup.
	for _, p := range last {
		if _, found := index[p.PID]; found {
			add(p)
		}
	}
	return all
}

// findSharing sets the members, those with the most memory of their own first.
func (a *analysis) findSharing() {
	a.members = make([]member, len(a.processes))
	var held, inherited int64
	for i, p := range a.processes {
		a.members[i].Footprint, held = p, held+int64(p.Held())
	}
	a.linkParents()
	for i := range a.members {
		if m := &a.members[i]; m.Forked && m.parent != nil {
			m.inherited = min(int64(m.Held()), a.firstSeen(m, m.Started), a.firstSeen(m.parent, m.Started))
			inherited += m.inherited
		}
	}
	share := 1.0
	if a.Domain.Breakdown.Present() && (a.listed || held >= a.now[oom.AnonKind]) {
		a.shared = optional.Of(max(held-a.now[oom.AnonKind], 0))
		share = min(float64(a.shared.OrZero())/float64(max(inherited, 1)), 1)
	}
	for i := range a.members {
		a.members[i].stillShared = int64(share * float64(a.members[i].inherited))
	}
	slices.SortStableFunc(a.members, func(m, n member) int {
		return cmp.Or(cmp.Compare(n.own()+int64(n.HugePages), m.own()+int64(m.HugePages)), cmp.Compare(n.Resident, m.Resident))
	})
	a.linkParents() // they have moved
}

func (a *analysis) linkParents() {
	byPID := make(map[int]*member, len(a.members))
	for i := range a.members {
		byPID[a.members[i].PID] = &a.members[i]
	}
	for i := range a.members {
		if m := &a.members[i]; m.ParentPID != 0 && m.ParentPID != m.PID {
			m.parent = byPID[m.ParentPID]
		}
	}
}

// in returns the process as a list has it.
func (m *member) in(list *history.ProcessList) (process.Footprint, bool) {
	for _, p := range list.Largest {
		if p.PID == m.PID && (m.Started == 0 || (p.Started-m.Started).Abs() <= 2*host.Tick) {
			return p, true
		}
	}
	return process.Footprint{}, false
}

// firstSeen returns what a process held in the first list from a time on, or else at the kill.
func (a *analysis) firstSeen(m *member, from time.Duration) int64 {
	for i := range a.past.Processes {
		if list := &a.past.Processes[i]; list.At >= from {
			if p, found := m.in(list); found {
				return int64(p.Held())
			}
		}
	}
	return int64(m.Held())
}

// atBirth returns what a process held when it began. Where it has had the page faults to
// get its memory by itself, it is taken to have inherited only what it is known to have.
func (a *analysis) atBirth(m *member) int64 {
	known := m.stillShared
	for i := range a.past.Processes {
		if list := &a.past.Processes[i]; m.inherited > 0 && list.At < m.Started {
			if p, found := m.parent.in(list); found {
				known = min(max(int64(p.Held()), m.stillShared), m.inherited)
			}
		}
	}
	if faulted(m.Faults) >= (int64(m.Held())-known)/2 {
		return known
	}
	return m.inherited
}

func faulted(faults uint64) int64 {
	return int64(faults) * int64(os.Getpagesize())
}

// top returns the culprit, and then the processes with the most memory of their own. The victim is among them.
func (a *analysis) top() []oom.Process {
	growth := a.growthOver(a.window)
	cause, victim := &a.Explanation.Cause, a.Victim.OrZero()
	var top []oom.Process
	wanted := []int{cause.Culprit.OrZero().PID, cause.Example.PID, victim.PID}
	slices.Sort(wanted)
	room := namedProcesses - len(slices.DeleteFunc(slices.Compact(slices.Clone(wanted)), func(pid int) bool { return pid == 0 }))
	for i := range a.members {
		m := &a.members[i]
		if m.PID == 0 || !slices.Contains(wanted, m.PID) {
			if room--; room < 0 {
				continue
			}
		}
		p, place := m.describe(), len(top)
		if p.Growth = growth.added[m]; cause.Culprit.Present() && m.PID == cause.Culprit.OrZero().PID {
			place = 0
		}
		top = slices.Insert(top, place, p)
	}
	return top
}

func (m *member) describe() oom.Process {
	return oom.Process{
		PID: m.PID, ParentPID: m.ParentPID, Name: m.Name, Cgroup: m.Cgroup,
		Resident: m.Resident, Swap: m.Swap, Private: m.Anon - min(uint64(m.stillShared), m.Anon),
	}
}
