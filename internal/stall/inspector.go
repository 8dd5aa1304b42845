//go:build linux

package stall

import (
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/kernelwatch/kernelwatch/internal/contention"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

const (
	// An observation of the counters alone lasts countedSpan, and one with the hooks tracedSpan.
	countedSpan, tracedSpan = 2 * time.Second, 4 * time.Second
	// Traces may come in a burst, and then at this rate. Half of the burst is kept for stalls that are new.
	traceBurst, traceEvery = 8, 15 * time.Second
)

// inspector makes one observation at a time, for all the stalls that ask for one.
type inspector struct {
	*Monitor
	traces *rate.Limiter
	load   func(cpus, disks bool) (*contention.Tracer, error)
	// refused says that BPF will never work.
	refused bool
	// loading is nil unless hooks are being loaded, or wait for their observation.
	loading *loading

	// before is nil between observations, and tracer also in one without hooks.
	before *reading
	until  time.Time
	traced psi.Selection
	tracer *contention.Tracer
}

// reading is the counters of the whole node at one time.
type reading struct {
	at          time.Time
	checkpoints map[psi.Resource]*checkpoint
	cpus        host.CPUStat
	disks       []host.Disk
}

// begin starts an observation of the counted and the traced resources, unless there are none that may be observed now.
// One with hooks starts at a later call, once those are loaded.
func (n *inspector) begin(counted, traced psi.Selection, isNew bool) {
	traced = n.attach(traced, isNew)
	var resources []psi.Resource
	for _, resource := range defaultResources {
		counted[resource] = counted[resource] && !n.isLoading(resource)
	}
	for _, resource := range defaultResources {
		if counted[resource] || traced[resource] || resource == psi.Memory && (counted[psi.IO] || traced[psi.IO]) {
			resources = append(resources, resource)
		}
	}
	if len(resources) == 0 {
		return
	}
	span := countedSpan
	if n.traced = traced; traced != (psi.Selection{}) {
		span = tracedSpan
	}
	n.before = n.read(resources)
	n.until = time.Now().Add(span)
}

func (n *inspector) read(resources []psi.Resource) *reading {
	began := time.Now()
	r := &reading{checkpoints: make(map[psi.Resource]*checkpoint)}
	for _, resource := range resources {
		// What cannot be read is no evidence.
		stalled, _ := n.readHostTotal(resource)
		r.checkpoints[resource] = &checkpoint{sample{time.Now(), stalled}, n.history.Checkpoint("", history.Line{Resource: resource}, n.options.CgroupLimit)}
		switch resource {
		case psi.CPU:
			r.cpus, _ = n.host.ReadCPUStat(0)
		case psi.IO:
			r.disks, _ = n.host.ReadDisks(0)
		}
	}
	r.at = began.Add(time.Since(began) / 2)
	return r
}

// finish ends the observation that was begun.
func (n *inspector) finish() *observation {
	before := n.before
	var resources []psi.Resource
	for _, resource := range defaultResources {
		if before.checkpoints[resource] != nil {
			resources = append(resources, resource)
		}
	}
	now := n.read(resources)
	trace, hasTrace := n.stop()
	o := &observation{surroundings: n.node.renewed(), span: now.at.Sub(before.at), rises: make(map[psi.Resource]rises), traced: n.traced}
	for _, resource := range resources {
		o.rises[resource] = risesOf("", before.checkpoints[resource], now.checkpoints[resource])
	}
	o.addCPUs(&before.cpus, &now.cpus)
	o.addDisks(before.disks, now.disks)
	if hasTrace {
		o.addTrace(&trace, n.node.listing())
	}
	if !hasTrace || !n.traced[psi.IO] {
		o.transfers = o.countedTransfers()
	}
	return o
}

// stop detaches the hooks, if there are any.
func (n *inspector) stop() (_ contention.Trace, ok bool) {
	tracer := n.tracer
	if n.before, n.tracer = nil, nil; tracer == nil {
		return contention.Trace{}, false
	}
	trace, err := tracer.Stop()
	n.options.Health.Dropped("stall_samples", trace.Lost)
	return trace, err == nil
}

func (o *observation) addCPUs(before, now *host.CPUStat) {
	const idle, iowait, steal = 3, 4, 7
	o.busy = make(map[int]time.Duration)
	var allBusy, allStolen time.Duration
	for cpu, ticks := range now.Online.Values {
		earlier, known := before.Online.Values[cpu]
		rise := func(column int) time.Duration {
			return time.Duration(optional.Minus(ticks[column], earlier[column]).OrZero()) * host.Tick
		}
		// Idle time is exact, and the other columns are sampled.
		if known && ticks[idle].Present() && earlier[idle].Present() {
			o.busy[cpu] = max(o.span-rise(idle)-rise(iowait), 0)
			allBusy, allStolen = allBusy+o.busy[cpu], allStolen+rise(steal)
		}
	}
	o.stolen = shareOf(allStolen, allBusy)
}

func (o *observation) addDisks(before, now []host.Disk) {
	earlier := make(map[string]host.Disk)
	for _, disk := range before {
		earlier[disk.Name] = disk
	}
	o.disks = make(map[string]diskRise)
	rise := func(now, before optional.Value[uint64]) float64 { return float64(optional.Minus(now, before).OrZero()) }
	for _, disk := range now {
		old := earlier[disk.Name]
		d := diskRise{
			bytes:      rise(disk.Read.Bytes, old.Read.Bytes) + rise(disk.Write.Bytes, old.Write.Bytes),
			operations: rise(disk.Read.Operations, old.Read.Operations) + rise(disk.Write.Operations, old.Write.Operations),
			busy:       time.Duration(rise(disk.BusyMillis, old.BusyMillis)) * time.Millisecond,
		}
		if millis := rise(disk.Read.Millis, old.Read.Millis) + rise(disk.Write.Millis, old.Write.Millis); d.operations > 0 {
			d.latency = time.Duration(millis / d.operations * float64(time.Millisecond))
		}
		o.disks[disk.Name] = d
	}
}

// addTrace takes a cgroup that is gone, or outside the node, for unknown.
func (o *observation) addTrace(trace *contention.Trace, listing *node.Listing) {
	pathOf := func(id uint64) string {
		if entry := listing.ByID(id); entry != nil {
			return entry.Path
		}
		return ""
	}
	ownerOf := func(of contention.Owner) owner {
		if of.KernelThread { // the threads of all CPUs, such as ksoftirqd/3, are one
			name, _, _ := strings.Cut(of.Process, "/")
			return owner{cgroup: "/", process: name, kernelThread: true}
		} else if cgroupPath := pathOf(of.CgroupID); cgroupPath != "" {
			return owner{cgroup: cgroupPath, process: of.Process}
		}
		return owner{}
	}
	o.waits = make(map[string]tally)
	for _, wait := range trace.Waits {
		if waiter := pathOf(wait.CgroupID); waiter != "" {
			if o.waits[waiter] == nil {
				o.waits[waiter] = make(tally)
			}
			o.waits[waiter][ownerOf(wait.Runner)] += wait.Time.Seconds()
		}
	}
	for _, t := range trace.Transfers {
		o.transfers = append(o.transfers, transfer{ownerOf(t.Owner), t.Device, float64(t.Bytes), float64(t.Operations)})
	}
}
