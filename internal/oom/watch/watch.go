//go:build linux

// Package watch runs the best OOM backend that works, and keeps a place in the
// kernel log from which a later start can recover the kills that it missed.
package watch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/probe"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Options configure a Watcher.
type Options struct {
	// Backends are tried in order.
	Backends []oom.Backend
	// Options of the probe. Its Killed and Health serve every backend, and only BPF can do without Killed.
	probe.Options
	// ProfilerErr is why there is no Profiler although one is needed. The BPF backend then fails with it.
	ProfilerErr error
	// Index and CgroupLimit are for the counters backend.
	Index       *node.Index
	CgroupLimit int
	// Recover lets a backend take from the kernel log the kills since the Stored
	// position, and those that overflow the ring buffer of BPF.
	Recover bool
	// Reached says that every kill before a position has been passed to Killed. It is nil
	// if no position is kept.
	Reached func(kernellog.Position)
	Stored  optional.Value[kernellog.Position]
}

// useNodePIDs comes after the backends, which match the probe's kills with the log's by their global ids.
func (o *Options) useNodePIDs() {
	killed, exited := o.Killed, o.Exited
	if killed != nil {
		o.Killed = func(kill oom.Kill) {
			kill.UseNodePIDs()
			killed(kill)
		}
	}
	if exited != nil {
		o.Exited = func(exit oom.Exit) {
			exit.Kill.UseNodePIDs()
			exited(exit)
		}
	}
}

// backend is a way to see kills that has been opened.
type backend interface {
	// poll waits for kills, at most until ctx ends, and passes them on.
	poll(ctx context.Context) error
	// finish passes on the last kills, and closes. ctx has ended.
	finish(ctx context.Context) error
}

// Watcher is an opened backend.
type Watcher struct {
	Backend oom.Backend

	backend backend
	health  health.Reporter
	// status holds while polling works.
	status health.Status
}

// Open opens the first backend that works, and reports its status. From
// then on no kill is missed.
func Open(h *host.Host, options Options) (*Watcher, error) {
	if err := h.RequireLive(); err != nil {
		return nil, err
	}
	if h.IsNested() {
		options.useNodePIDs()
	}
	var problem error
	for _, name := range options.Backends {
		w := &Watcher{Backend: name, health: options.Health}
		limitation, err := w.open(name, h, options)
		if err != nil {
			problem = health.Also(problem, err)
			continue
		}
		if problem != nil {
			missing := missingWith[name]
			if options.MainKilled != nil {
				missing += ", and there is no process.kill"
			}
			problem = fmt.Errorf("%s: %w", missing, problem)
		}
		w.status = health.Working(string(name), health.Also(problem, limitation))
		w.health.Report(w.status)
		return w, nil
	}
	return nil, problem
}

var missingWith = map[oom.Backend]string{
	oom.Kmsg:     "kills have no reclaim profile",
	oom.Counters: "kills have no victim and no reclaim profile",
}

// open returns what the backend lacks although it works.
func (w *Watcher) open(name oom.Backend, h *host.Host, options Options) (limitation, err error) {
	reached, stored := options.Reached, options.Stored
	if !options.Recover {
		options.Reached, options.Stored = nil, optional.Value[kernellog.Position]{}
	}
	recovers := false
	switch name {
	case oom.BPF:
		b, err := openBPF(h, &options)
		if err != nil {
			return nil, err
		}
		w.backend, limitation, recovers = b, b.limitation, b.follower != nil
	case oom.Kmsg:
		w.backend, err = openKmsg(h, &options)
		recovers = options.Recover
	case oom.Counters:
		if options.Reached != nil {
			limitation = health.Errorf(health.Unsupported, "the counters backend cannot recover kills from before a restart")
		}
		w.backend, err = openCounters(options.Index, options.CgroupLimit, options.Killed)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil || recovers || reached == nil {
		return limitation, err
	}
	counted, err := withSpan(w.backend, h, stored, reached)
	if err != nil {
		return health.Also(limitation, fmt.Errorf("a later start that recovers kills will repeat these: %w", err)), nil
	}
	w.backend = counted
	return limitation, nil
}

// Run passes kills on until ctx ends, and then closes the backend. It
// never gives up: system calls fail for lack of memory just when kills happen.
func (w *Watcher) Run(ctx context.Context) {
	const pauseAfterFailure = 100 * time.Millisecond
	failing := false
	note := func(err error) {
		if err != nil {
			w.health.Report(health.Working(w.status.Backend, err))
		} else if failing {
			w.health.Report(w.status)
		}
		failing = err != nil
	}
	for ctx.Err() == nil {
		if note(w.backend.poll(ctx)); failing {
			time.Sleep(pauseAfterFailure)
		}
	}
	note(w.backend.finish(ctx))
}
