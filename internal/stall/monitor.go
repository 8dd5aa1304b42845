//go:build linux

package stall

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/kernelwatch/kernelwatch/internal/contention"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/identity"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/psi"
	"github.com/kernelwatch/kernelwatch/internal/reclaim"
)

const (
	// tickInterval is how often the default episodes are sampled, and the triggers matched with the cgroups.
	tickInterval = 2 * time.Second
	maxWatches   = 4096
	// Episodes may start in a burst, and then at this rate.
	episodeBurst, episodeEvery = 30, 2 * time.Second
)

// Options configure a Monitor.
type Options struct {
	// Defaults turns on the default episodes, of every workload and the host. They need no Triggers.
	Defaults bool
	Triggers []Trigger
	// Identities tells the workloads, and their names.
	Identities *identity.Registry
	// CgroupLimit bounds the cgroups that are read to explain a stall.
	CgroupLimit int
	// NoBPF keeps the hooks that find culprits from being attached.
	NoBPF bool
	// Profiler adds reclaim to memory stalls. It may be nil.
	Profiler *reclaim.Profiler

	// Stalled and Noticed are called from one goroutine, and must not block.
	Stalled func(Event)
	// Noticed says, once for each trigger and cause, why it does not run in the kernel. Without a trigger it says why the hooks do not work.
	Noticed func(trigger *Trigger, problem error)
	Health  health.Reporter
}

// Monitor runs the default episodes, and watches triggers and follows their cgroups.
type Monitor struct {
	host    *host.Host
	history *history.History
	options Options
	began   time.Time
	reader  kernelfile.Reader

	kernel *kernelTriggers
	// descriptors is how many triggers the kernel may be given.
	descriptors int
	watches     map[watchKey]*watch
	armed       map[int32]*watch

	episodes *rate.Limiter
	sequence uint64
	noticed  map[notice]bool
	// reason is that of the problem that was last reported.
	reason health.Reason

	node      *liveNode
	inspector inspector
	// defaults is nil unless they are on.
	defaults *defaults
	// ending has the episodes of cgroups that are gone, while they wait for word of a kill.
	ending []*watch

	mu      sync.Mutex
	present []Status
	// kills has the latest kills, oldest first.
	kills []kill
}

// notice has no trigger if it is about the hooks.
type notice struct {
	trigger *Trigger
	reason  health.Reason
}

// Open starts to watch what exists now. Run must follow.
func Open(past *history.History, options Options) (*Monitor, error) {
	h := past.Index().Host()
	if err := h.RequireLive(); err != nil {
		return nil, err
	}
	kernel, err := newKernelTriggers()
	if err != nil {
		return nil, err
	}
	m := &Monitor{
		host: h, history: past, options: options, began: time.Now(), kernel: kernel,
		descriptors: host.DescriptorBudget().Triggers,
		watches:     make(map[watchKey]*watch),
		armed:       make(map[int32]*watch),
		episodes:    rate.NewLimiter(rate.Every(episodeEvery), episodeBurst),
		noticed:     make(map[notice]bool),
		reason:      health.None,
		node:        newLiveNode(past, options.Identities),
	}
	m.inspector = inspector{Monitor: m, traces: rate.NewLimiter(rate.Every(traceEvery), traceBurst), load: contention.Load, refused: options.NoBPF}
	if options.Defaults {
		m.defaults = newDefaults(m)
	}
	m.tick(m.began)
	return m, nil
}

// Present returns the host and the workloads that stall now, in no order. One that is
// left out is calm. It needs Options.Defaults. Any goroutine may call it.
func (m *Monitor) Present() []Status {
	m.mu.Lock()
	statuses := slices.Clone(m.present)
	m.mu.Unlock()
	for i := range statuses {
		statuses[i].Place = m.node.place(statuses[i].Place)
	}
	return statuses
}

// Run passes events on until ctx ends. An episode that goes on then gets no end.
func (m *Monitor) Run(ctx context.Context) {
	for nextTick := m.began.Add(tickInterval); ctx.Err() == nil; {
		if now := time.Now(); !now.Before(nextTick) {
			m.tick(now)
			nextTick = now.Add(tickInterval - now.Sub(m.began)%tickInterval)
		}
		next := nextTick
		for _, w := range m.watches {
			if w.idle {
				continue // discover samples it
			}
			if !time.Now().Before(w.nextSample) && !w.sample(false) {
				m.remove(w)
			} else if w.nextSample.Before(next) {
				next = w.nextSample
			}
		}
		if m.observe(ctx); m.inspector.before != nil && m.inspector.until.Before(next) {
			next = m.inspector.until
		}
		for _, event := range m.kernel.wait(ctx, next, m.inspector.loaded()) {
			m.handle(event)
		}
	}
	m.inspector.stop()
	m.inspector.unload()
	for _, w := range m.watches {
		w.sendStart()
		w.disarm()
	}
	for _, w := range m.ending {
		w.sendEnd(nil)
	}
	m.kernel.close()
}

func (m *Monitor) tick(now time.Time) {
	problems := m.discover()
	if m.defaults != nil {
		problems.Check(m.defaults.tick(now))
		m.mu.Lock()
		m.present = m.defaults.statuses()
		m.mu.Unlock()
	}
	if m.defaults != nil || slices.ContainsFunc(m.options.Triggers, func(t Trigger) bool { return t.Resource == psi.Memory || t.Resource == psi.IO }) {
		m.node.noteUsage(now)
	}
	for ; len(m.ending) > 0 && now.Sub(m.ending[0].closedAt) >= killDelay; m.ending = m.ending[1:] {
		m.ending[0].sendEnd(nil)
	}
	if reason := health.ReasonOf(problems.Err()); reason != m.reason {
		m.reason = reason
		m.options.Health.SetProblem("triggers", problems.Err())
	}
}

// observe ends the observation whose time is over, and begins the next if a stall needs one.
func (m *Monitor) observe(ctx context.Context) {
	if m.inspector.before != nil {
		if time.Now().Before(m.inspector.until) {
			return
		}
		o := m.inspector.finish()
		if m.defaults != nil {
			m.defaults.observed(o, time.Now())
		}
		for _, w := range m.watches {
			w.observed(o)
		}
	}
	var counted, traced psi.Selection
	var isNew bool
	if m.defaults != nil {
		isNew = m.defaults.wanted(time.Now(), &counted, &traced)
	}
	for _, w := range m.watches {
		if !m.inspector.isLoading(w.trigger.Resource) && w.awaitsTrace() {
			traced[w.trigger.Resource], isNew = true, true
		}
	}
	if ctx.Err() == nil {
		m.inspector.begin(counted, traced, isNew)
	}
}

func (m *Monitor) readHostTotal(resource psi.Resource) (time.Duration, error) {
	return m.readTotal(kernelfile.WorkingDir, m.host.Path("proc/pressure/"+resource.String()), hostTriggers[resource])
}

// readTotal reads the line of a pressure file that a trigger watches.
func (m *Monitor) readTotal(dir kernelfile.Dir, file string, trigger *Trigger) (time.Duration, error) {
	wanted := psi.SomeTotal
	if trigger.Full {
		wanted = psi.FullTotal
	}
	pressure, err := kernelfile.Parse(&m.reader, dir, file, wanted.Parse)
	total, ok := history.TotalOf(pressure, trigger.Full)
	if err == nil && !ok {
		err = health.Errorf(health.Unsupported, "this kernel's %s has no line %q", file, trigger.Kind())
	}
	return total, err
}

func (m *Monitor) notice(key notice, problem error) {
	if !m.noticed[key] {
		m.noticed[key] = true
		m.options.Noticed(key.trigger, problem)
	}
}
