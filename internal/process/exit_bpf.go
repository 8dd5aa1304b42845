//go:build linux

package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// eventDelay is the longest that an event waits on the ring buffer.
const eventDelay = time.Second

// ExitOptions say what an ExitWatcher must find out.
type ExitOptions struct {
	// Events asks for each exit soon, with its time and its parent.
	Events bool
	// Names asks for each exit's Description, which BPF gives anyway.
	Names bool
	// RunQueue asks for the main thread's run-queue time.
	RunQueue bool
}

type exitProbe struct {
	host    *host.Host
	options ExitOptions
	users   *host.Users
	objects struct {
		OnFree    *ebpf.Program  `ebpf:"on_free"`
		OnExit    *ebpf.Program  `ebpf:"on_exit"`
		Exits     *ebpf.Map      `ebpf:"exits"`
		LostExits *ebpf.Variable `ebpf:"lost_exits"`
	}
	ring *ringbuf.Reader
	held []io.Closer
	// These are reused from exit to exit: garbage would cost more than the hook.
	exit            Exit
	last            lastReading
	pathNames, path string
}

// AttachExitProbe sees every process once it has been reaped, with its final use.
func AttachExitProbe(h *host.Host, options ExitOptions) (ExitWatcher, error) {
	if err := requireSameView(h); err != nil {
		return nil, err
	}
	p := &exitProbe{host: h, options: options, users: h.Users()}
	if err := p.attach(); err != nil {
		p.close()
		return nil, bpf.Explain(err)
	}
	return p, nil
}

func (p *exitProbe) attach() error {
	spec, err := loadTasks()
	if err != nil {
		return err
	}
	if !p.options.Events {
		spec.Maps[tasksMapEndings].MaxEntries = 1
	}
	bpf.AllowMaps()
	if err := spec.LoadAndAssign(&p.objects, nil); err != nil {
		return err
	}
	p.held = []io.Closer{p.objects.Exits, p.objects.OnExit, p.objects.OnFree}
	if p.ring, err = ringbuf.NewReader(p.objects.Exits); err != nil {
		return fmt.Errorf("open the ring buffer: %w", err)
	}
	p.held = append(p.held, p.ring)
	programs := []*ebpf.Program{p.objects.OnFree}
	if p.options.Events {
		programs = append(programs, p.objects.OnExit)
	}
	for _, program := range programs {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return err
		}
		p.held = append(p.held, attached)
	}
	return nil
}

func (p *exitProbe) close() {
	for _, held := range p.held {
		_ = held.Close()
	}
}

func (p *exitProbe) Flush() {
	_ = p.ring.Flush() // it fails only once closed
}

func (p *exitProbe) Run(ctx context.Context, sink ExitSink) {
	defer p.close()
	defer context.AfterFunc(ctx, p.Flush)()
	var reported uint64
	for ended := false; !ended; {
		// One more pass follows the end, for what came before it.
		if ended = ctx.Err() != nil; ended {
			p.Flush()
		}
		if p.options.Events {
			p.ring.SetDeadline(time.Now().Add(eventDelay))
		}
		p.users.Refresh()
		p.drain(sink)
		if lost := reported; p.objects.LostExits.Get(&lost) == nil && lost > reported {
			sink.Lost(int(lost - reported))
			reported = lost
		}
	}
}

// drain returns at a flush or at the deadline, once the ring buffer is empty.
func (p *exitProbe) drain(sink ExitSink) {
	var raw ringbuf.Record
	var record tasksExitRecord
	var rest bytes.Buffer
	for {
		if err := p.ring.ReadInto(&raw); errors.Is(err, ringbuf.ErrFlushed) || errors.Is(err, os.ErrDeadlineExceeded) {
			return
		} else if err != nil {
			time.Sleep(eventDelay) // what does not fit meanwhile is counted as lost
			return
		}
		if rest = *bytes.NewBuffer(raw.RawSample); readRecord(&rest, &record) == nil {
			sink.Exited(p.exitOf(&record, rest.Bytes()))
		}
	}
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
		Time:         time.Now(),
		Status:       syscall.WaitStatus(record.WaitStatus),
		Created:      optional.Of(p.host.CreationTime(started)),
		PeakResident: optional.Of(bpf.Bytes(int64(record.PeakPages))),
		started:      started,
		last:         &p.last,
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
