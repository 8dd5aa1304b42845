//go:build linux

package process

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// kernelThreadFlag is PF_KTHREAD.
const kernelThreadFlag = 0x00200000

func (t *Table) scanProcfs(ctx context.Context, round *Round) (err error) {
	t.relay.Run(func() { err = t.readEach(ctx, round) })
	return err
}

func (t *Table) readEach(ctx context.Context, round *Round) error {
	// A scan that fills the relay goes on, so that the use which it has taken is counted.
	if t.relay.IsFull() {
		return errTooManyStuck
	}
	pids, err := t.reader.IDs(t.proc)
	if err != nil {
		return err
	}
	if t.host.Live && !slices.Contains(pids, 1) {
		t.problems.Check(t.host.HiddenProcesses())
	}
	round.Dropped = max(len(pids)-maxProcesses, 0)
	for _, pid := range pids[:len(pids)-round.Dropped] {
		t.readOne(ctx, round, pid)
	}
	return nil
}

func (t *Table) readOne(ctx context.Context, round *Round, pid int) {
	p, s, err := t.readStat(pid)
	if mayPass(err) {
		t.miss(pid)
	}
	if err != nil || !t.admit(ctx, round, p) {
		return
	}
	p.raiseCPU(s.cpu())
	p.settled.settle(s.cpu())
	p.raise(MinorFaults, s.minorFaults)
	p.raise(MajorFaults, s.majorFaults)
	if t.keptNeeds&IO != 0 {
		t.readIO(p, s.childFaults)
	}
	p.active = p.active || p.State != Sleeping || p.recent.values != Counters{}.values
	t.complete(ctx, p)
}

// mayPass knows a failure that the next round may not have.
func mayPass(err error) bool {
	return err != nil && !health.IsGone(err) && health.ReasonOf(err) != health.Denied
}

// miss keeps a process that is there but cannot be read from passing for new in the next round, unless it is.
func (t *Table) miss(pid int) {
	if p := t.byPID[pid]; p != nil && p.firstScan != 0 || !t.wouldBeNew(pid) {
		if t.missed == nil {
			t.missed = make(map[int]bool)
		}
		t.missed[pid] = true
	}
}

// eachThread calls visit with the task directory of the process at path below parent, until it returns false.
func eachThread(reader *kernelfile.Reader, parent kernelfile.Dir, path string, visit func(tasks kernelfile.Dir, tid int) bool) error {
	tasks, err := parent.OpenDir(path + "/task")
	if err != nil {
		return err
	}
	defer tasks.Close()
	tids, err := reader.IDs(tasks)
	for _, tid := range tids {
		if !visit(tasks, tid) {
			break
		}
	}
	return err
}

func threadFile(tid int, name string) string {
	return strconv.Itoa(tid) + "/" + name
}

func (t *Table) readStat(pid int) (*Process, stat, error) {
	s, err := t.askStat(pid, t.proc, threadFile(pid, "stat"))
	if !t.problems.Check(err) {
		return nil, s, err
	}
	seen := sighting{pid: pid, parentPID: int(s.parentPID), startTicks: s.startTicks, comm: []byte(s.comm), kernelThread: s.flags&kernelThreadFlag != 0}
	live := s
	if s.state == Defunct && s.threads > 1 {
		seen.liveTID, live = t.findLiveThread(pid, &s)
	}
	seen.Instant = Instant{State: live.state, Threads: int(s.threads), Scheduling: live.scheduling}
	if live.virtualBytes > 0 {
		seen.Memory = optional.Of(Memory{Resident: live.residentPages * uint64(os.Getpagesize()), Virtual: live.virtualBytes})
	}
	p := t.see(&seen)
	if t.options.Iterator == nil {
		p.noticeExec(live.stackStart)
	}
	// Nothing in stat shows a move or a change of user. Young processes often have one.
	if p.firstScan == 0 || t.round-p.firstScan < 2 {
		p.fresh = 0
	} else if t.isDueForRefresh(p, refreshRounds) {
		// Whoever may read the executable also sees an exec, and only a process that runs changes its user.
		if p.fresh &= Executable | User; p.active || t.isDueForRefresh(p, idleRefreshRounds) {
			p.fresh, p.active = p.fresh&^User, false
		}
	}
	return p, s, nil
}

// findLiveThread serves a process whose main thread has exited, and so shows no
// memory, executable or v1 cgroup. It returns the leader if no thread does better.
func (t *Table) findLiveThread(pid int, leader *stat) (liveTID int, live stat) {
	live = *leader
	t.problems.Check(eachThread(t.reader, t.proc, strconv.Itoa(pid), func(tasks kernelfile.Dir, tid int) bool {
		if s, err := t.askStat(pid, tasks, threadFile(tid, "stat")); t.problems.Check(err) && s.virtualBytes > 0 {
			liveTID, live = tid, s
		}
		return liveTID == 0
	}))
	return liveTID, live
}

// readIO takes the count of children's faults from the stat that has just been read.
func (t *Table) readIO(p *Process, childFaults uint64) {
	p.fresh |= IO
	total, err := t.askIO(p.PID, t.proc, p.dir+"/io")
	if !t.problems.Check(err) {
		return
	}
	reading := ioReading{total: total, childFaultsBefore: childFaults, childFaultsAfter: childFaults}
	if total != ioCounts(p.Total.values[:ioCounters]) {
		s, err := t.askStat(p.PID, t.proc, p.dir+"/stat")
		if !t.problems.Check(err) || s.startTicks != p.startTicks() {
			return
		}
		if reading.childFaultsAfter = s.childFaults; p.mayHaveReaped(s.childFaults) {
			own, err := t.readThreadsIO(p)
			// Otherwise the whole past of a thread that was missed would count as recent later.
			if !t.problems.Check(err) && mayPass(err) {
				return
			}
			reading.ownAtLeast = optional.Of(own)
		}
	}
	p.raiseIO(&reading)
}

func (t *Table) readThreadsIO(p *Process) (sum ioCounts, err error) {
	listErr := eachThread(t.reader, t.proc, p.dir, func(tasks kernelfile.Dir, tid int) bool {
		own, readErr := t.askIO(p.PID, tasks, threadFile(tid, "io"))
		if mayPass(readErr) {
			err = readErr
		}
		for counter := range own {
			sum[counter] += own[counter]
		}
		return err == nil
	})
	return sum, cmp.Or(err, listErr)
}

// readThreadCounters adds up what /proc gives only for each thread.
func (t *Table) readThreadCounters(p *Process, parts Parts) {
	sums, found := p.nextThreadPass(), false
	t.problems.Check(eachThread(t.reader, t.proc, p.dir, func(tasks kernelfile.Dir, tid int) bool {
		var switched switches
		var waited uint64
		var err error
		if parts&Switches != 0 {
			switched, err = kernelfile.Parse(t.reader, tasks, threadFile(tid, "status"), parseSwitches)
		}
		if parts&RunQueue != 0 && err == nil {
			waited, err = kernelfile.Parse(t.reader, tasks, threadFile(tid, "schedstat"), parseRunQueueTime)
		}
		if t.problems.Check(err) {
			sums.add(tid, switched.voluntary, switched.involuntary, waited)
			found = true
		}
		return true
	}))
	if found && parts&Switches != 0 {
		p.raise(VoluntarySwitches, sums.voluntary)
		p.raise(InvoluntarySwitches, sums.involuntary)
	}
	if found && parts&RunQueue != 0 {
		p.raise(RunQueueTime, sums.runQueue)
	}
}
