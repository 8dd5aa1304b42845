//go:build linux

package process

import (
	"bytes"
	"context"
	"syscall"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// eventDelay is the longest that an event waits on the ring buffer.
const eventDelay = time.Second

type exitProbe struct {
	host    *host.Host
	options ExitOptions
	users   *host.Users
	hooks   *bpf.Hooks
	ring    *bpf.Ring
	// These are reused from exit to exit: garbage would cost more than the hook.
	record          tasksExitRecord
	rest            bytes.Buffer
	exit            Exit
	last            lastReading
	pathNames, path string
}

// AttachExitProbe sees every process once it has been reaped, with its final use.
// Where Linux 7.3 skips the hook for the exit itself, an Exit has the time of the reaping.
// An exit from a v1 cgroup that has been renamed can have the old path.
func AttachExitProbe(h *host.Host, options ExitOptions) (ExitWatcher, error) {
	if err := requireSameView(h); err != nil {
		return nil, err
	}
	spec, err := loadTasks()
	if err != nil {
		return nil, err
	}
	programs := []string{tasksProgOnFree}
	if options.Events {
		programs = append(programs, tasksProgOnExit)
	} else {
		spec.Maps[tasksMapEndings].MaxEntries = 1
	}
	p := &exitProbe{host: h, options: options, users: h.Users()}
	if p.hooks, err = bpf.Attach(spec, nil, programs...); err != nil {
		return nil, err
	}
	if p.ring, err = bpf.OpenRing(p.hooks.Maps[tasksMapExits]); err != nil {
		p.hooks.Close()
		return nil, err
	}
	return p, nil
}

func (p *exitProbe) Flush() {
	p.ring.Wake()
}

func (p *exitProbe) Run(ctx context.Context) {
	defer p.hooks.Close()
	defer p.ring.Close()
	drops := bpf.NewDrops(p.options.Health)
	for ended := false; !ended; {
		// The programs wake the reader only when the ring buffer is filling up.
		var deadline time.Time
		if p.options.Events {
			deadline = time.Now().Add(eventDelay)
		}
		err := p.ring.Wait(ctx, deadline)
		ended = ctx.Err() != nil
		if err == nil && !p.ring.IsEmpty() {
			p.users.Refresh()
			err = p.ring.Drain(p.handle)
		}
		drops.Update(lostExits, p.hooks.Counter(tasksVarLostExits))
		if err != nil && !ended {
			time.Sleep(eventDelay) // what does not fit meanwhile is counted as lost
		}
	}
}

// handle skips a record that is too short.
func (p *exitProbe) handle(data []byte) error {
	if p.rest = *bytes.NewBuffer(data); readRecord(&p.rest, &p.record) == nil {
		p.options.Exited(p.exitOf(&p.record, p.rest.Bytes()))
	}
	return nil
}

func (p *exitProbe) exitOf(record *tasksExitRecord, pathNames []byte) *Exit {
	process, started := &record.Process, time.Duration(record.Process.StartNs)
	if string(pathNames) != p.pathNames || p.path == "" {
		p.pathNames, p.path = string(pathNames), bpf.CgroupPath(pathNames, 0, record.PathComplete)
	}
	// By now the main thread is among those that are gone.
	p.last = lastReading{group: taskGroup{totals: *process}, leader: record.Leader.Usage}
	exit := &p.exit
	*exit = Exit{
		PID: int(record.Leader.Pid),
		Description: Description{
			ParentPID: int(record.Ending.ParentPid), Name: bpf.Name(process.Name[:]), KernelThread: process.KernelThread,
			Cgroup: p.path, UID: optional.Of(process.Uid), Owner: p.users.Name(process.Uid),
		},
		Status:       syscall.WaitStatus(record.WaitStatus),
		PeakResident: optional.Of(bpf.Bytes(int64(record.PeakPages))),
		started:      started,
		last:         &p.last,
	}
	// Reading the clocks is much of an exit's cost, and only an event has dates.
	if p.options.Events {
		exit.Time, exit.Created = time.Now(), optional.Of(p.host.CreationTime(started))
	}
	if ended := time.Duration(record.Ending.TimeNs); ended != 0 {
		exit.Time, exit.Lifetime = host.BootClock.Date(ended), optional.Of(ended-started)
	}
	if p.options.RunQueue {
		exit.last.group.waits = []threadWait{{record.Leader.Tid, record.Leader.RunQueueNs}}
	}
	whole := Usage{isNew: true}
	whole.raiseAll(&exit.last.group, &exit.last.leader)
	exit.Used = whole.recent
	return exit
}
