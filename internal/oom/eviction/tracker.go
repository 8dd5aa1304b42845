//go:build linux

// Package eviction follows a Kubernetes node towards the kubelet's thresholds, and explains its evictions.
//
// A pod's status tells of its eviction only once its containers have stopped, and its memory and volumes are
// gone. So the node is explained ahead of time while it is near a threshold, and an eviction takes the closest snapshot.
package eviction

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/kubelet"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/explain"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/pods"
)

const (
	// calmInterval spaces the readings while the host's memory stands still: the root's memory.stat makes the kernel flush its counters.
	calmInterval = 10 * time.Second
	// Near a threshold a snapshot is taken when the memory has moved, and beyond it also after calmInterval. It lists every process.
	minSnapshotInterval = 1500 * time.Millisecond
	// The snapshots outlast the grace period of a soft eviction.
	maxSnapshots, keepSnapshots = 64, 10 * time.Minute
	// maxWaiting is more than the pods of a node.
	maxWaiting = 512
)

// Options are the parts of a Tracker.
type Options struct {
	History *history.History
	Kubelet *kubelet.Kubelet
	Pods    *pods.Store
	// Window is that of explanations. Without Explains an eviction has only what its pod's status says.
	Window   time.Duration
	Explains bool
	// IsNew is asked about each evicted pod, and Evicted is called for those that are new. Either may be called in any goroutine.
	IsNew   func(uid string, at time.Time) bool
	Evicted func(uid string, eviction oom.Eviction)
	Dropped func()
	// WarningOf returns the id of the warning that stands for a domain, or "".
	WarningOf func(path string) string
}

// Tracker is safe for concurrent use.
type Tracker struct {
	Options
	samples chan history.Sample
	evicted chan status
	limits  atomic.Pointer[[]Limit]

	// Only Run uses the rest.
	files     kernelfile.Reader
	explainer *explain.Explainer
	// read is the host at the last reading.
	read      history.Sample
	snapshots []snapshot
	usages    usages
}

// Limit is where the kubelet's threshold lies for a domain.
type Limit struct {
	kubelet.Memory
	// Unreclaimable is the memory that reclaim cannot drop at which the threshold is reached, if active page cache stays as it is.
	Unreclaimable uint64
}

// snapshot is the node near a threshold.
type snapshot struct {
	time        time.Time
	limits      []Limit
	warningIDs  []string
	domain      oom.Domain
	explanation oom.Explanation
	// workloads has all of them, with their growth within window.
	workloads []oom.Workload
	window    time.Duration
}

// NewTracker returns a Tracker that takes the evictions from options.Pods, if options.Evicted is set.
func NewTracker(options Options) *Tracker {
	t := &Tracker{Options: options, samples: make(chan history.Sample, 1), evicted: make(chan status, maxWaiting)}
	t.limits.Store(new([]Limit))
	t.explainer = explain.New(t.History, t.Window)
	t.Pods.Subscribe(t.podChanged)
	return t
}

// Sampled takes the host's next sample. It never blocks.
func (t *Tracker) Sampled(sample history.Sample) {
	select {
	case t.samples <- sample:
	default: // the next comes in a second
	}
}

// LimitOf returns the limit of the host or of the cgroup of all pods, if the kubelet is known to have a threshold for it.
func (t *Tracker) LimitOf(path string) (_ Limit, known bool) {
	for _, limit := range *t.limits.Load() {
		if limit.Cgroup == path {
			return limit, true
		}
	}
	return Limit{}, false
}

// Run returns when ctx has ended and the evictions so far have been passed on.
func (t *Tracker) Run(ctx context.Context) {
	for ctx.Err() == nil || len(t.evicted) > 0 {
		select {
		case <-ctx.Done():
		case sample := <-t.samples:
			t.follow(sample)
		case evicted := <-t.evicted:
			t.Evicted(evicted.pod.UID, t.explain(&evicted))
		}
	}
}

func (t *Tracker) follow(sample history.Sample) {
	last := *t.limits.Load()
	if t.Kubelet.PodsCgroup() == "" {
		t.limits.Store(new([]Limit))
		return
	}
	host, _ := t.History.HostMemory()
	// Page cache can become active with no change of either, which only the interval catches.
	moved := distance(sample.Usage, t.read.Usage) + distance(cacheOf(&sample), cacheOf(&t.read))
	if moved < host.Total/1000 && sample.At-t.read.At < calmInterval && !isNear(last, nil) {
		return
	}
	t.read = sample
	node, _ := t.Kubelet.ReadNode(&t.files) // the host's source reports what fails
	limits := appendLimit(nil, node, sample.Unreclaimable)
	ofPods, unreclaimable := t.Kubelet.ReadPods(&t.files)
	limits = appendLimit(limits, ofPods, unreclaimable)
	t.limits.Store(&limits)
	if !t.Explains || t.Pods.State() == pods.Off {
		return
	}
	now := time.Now()
	t.snapshots = slices.DeleteFunc(t.snapshots, func(s snapshot) bool { return now.Sub(s.time) > keepSnapshots })
	if isNear(limits, last) && t.isSnapshotDue(now, limits) {
		t.takeSnapshot(now, limits)
	}
	if t.usages.isDue(now, node.WorkingSet.OrZero(), host.Total) {
		t.usages = t.usages.add(t.readUsage(now, node.WorkingSet.OrZero()))
	}
}

func cacheOf(sample *history.Sample) uint64 {
	return optional.From(sample.Kinds).OrZero().File.OrZero()
}

func distance(a, b uint64) uint64 {
	return max(a, b) - min(a, b)
}

func appendLimit(limits []Limit, memory kubelet.Memory, unreclaimable optional.Value[uint64]) []Limit {
	if room, known := memory.Room(); known && unreclaimable.Present() {
		return append(limits, Limit{memory, uint64(max(int64(unreclaimable.OrZero())+room, 1))})
	}
	return limits
}

// isNear reports whether a threshold is within 2% of the capacity, or three more steps like that from the last reading.
func isNear(limits, last []Limit) bool {
	for i, limit := range limits {
		room, _ := limit.Room()
		near := int64(limit.Capacity.OrZero() / 50)
		if len(last) == len(limits) {
			near = max(near, 3*(int64(limit.WorkingSet.OrZero())-int64(last[i].WorkingSet.OrZero())))
		}
		if room < near {
			return true
		}
	}
	return false
}

func leastRoom(limits []Limit) int64 {
	least := int64(math.MaxInt64)
	for _, limit := range limits {
		room, _ := limit.Room()
		least = min(least, room)
	}
	return least
}

func (t *Tracker) isSnapshotDue(now time.Time, limits []Limit) bool {
	if len(t.snapshots) == 0 {
		return true
	}
	last := &t.snapshots[len(t.snapshots)-1]
	age, room, before := now.Sub(last.time), leastRoom(limits), leastRoom(last.limits)
	moved := uint64(max(room-before, before-room)) >= limits[0].Capacity.OrZero()/500
	return age >= minSnapshotInterval && (moved || room < 0 && (before >= 0 || age >= calmInterval))
}

func (t *Tracker) takeSnapshot(now time.Time, limits []Limit) {
	s := snapshot{time: now, limits: limits}
	for _, limit := range limits {
		s.warningIDs = append(s.warningIDs, t.WarningOf(limit.Cgroup))
	}
	present := t.readUsage(now, 0)
	s.domain, s.explanation = t.explainer.Now(t.History.Before(t.read.At, "", 0).Domain, 0, explain.WarningReadTimeout)
	s.workloads, s.window = t.usages.growthUntil(present, max(s.explanation.Cause.Over, t.Window))
	t.snapshots = append(t.snapshots[max(len(t.snapshots)+1-maxSnapshots, 0):], s)
}
