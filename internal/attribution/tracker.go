//go:build linux

// Package attribution says whose a socket, an open file, a lock or the use of a disk or GPU is.
package attribution

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/descriptor"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/socket"
	"github.com/kernelwatch/kernelwatch/internal/timeout"
)

// Selection says what is to be read, and for whom.
type Selection struct {
	Sockets     socket.Selection
	Descriptors descriptor.Selection
	// CgroupSockets needs the cgroup of each socket, and ProcessSockets its process.
	CgroupSockets, ProcessSockets bool
	// TCPTotals needs the BPF hook, which sees the connections that no reading does.
	TCPTotals bool
	// UDPDrops uses a hook too, for what a socket drops just before it closes.
	UDPDrops                  bool
	CgroupFiles, Links, Locks bool
	PerProcess, PerSet        bool
}

// scansAll reports whether every descriptor is wanted, and not just the owners of new sockets.
func (s *Selection) scansAll() bool {
	return s.ProcessSockets || s.Descriptors.Files
}

func (s *Selection) needsNamespaceOwners() bool {
	return s.CgroupSockets || s.Sockets.Interfaces != 0 || s.Sockets.Retransmits
}

// NeedsCgroups reports whether anything is attributed to cgroups.
func (s *Selection) NeedsCgroups() bool {
	return s.needsNamespaceOwners() || s.CgroupFiles
}

// Options configure a Tracker.
type Options struct {
	Selection
	// AlwaysScan reads descriptors to find the owners of Unix sockets on cgroup v2 too.
	AlwaysScan bool
	// ScanBudget is the time that one reading may spend on descriptors, and Timeout on the kernel's tables.
	ScanBudget, Timeout time.Duration
	// Limit is the most sockets that are read.
	Limit  int
	Health health.Reporter
}

// Usage is what the host, its cgroups, its sets and its processes have open at one reading.
type Usage struct {
	// UsedDiag is false if the sockets came from /proc.
	UsedDiag bool
	// Problem says why something is missing.
	Problem error

	Sockets Sockets
	// Files is nil if no table of descriptors was read.
	Files descriptor.FileSet
	Locks []LockCount

	Cgroups   []CgroupUsage
	Sets      []SetUsage
	Processes []ProcessUsage
}

// Tracker attributes sockets and descriptors, and keeps the totals of their
// counters from reading to reading. It is not safe for concurrent use.
type Tracker struct {
	options  Options
	files    kernelfile.Reader
	reader   *socket.Reader
	runner   timeout.Runner[kernelTables]
	counters socket.Tracker
	// hook is nil if no output needs it, or if hookErr says why it cannot work.
	hook    *socket.TCPHook
	hookErr error
	// udpHook is nil if no output needs it, or if it cannot work.
	udpHook *socket.UDPHook

	workloads workloads
	owners    *ownerFinder
	listeners listeners
	cgroups   cgroupTotals
	processes processTotals
	// lastReading is when the counters last rose.
	lastReading time.Time
}

// kernelTables are read on a goroutine of their own, since that may hang.
type kernelTables struct {
	socket.Reading
	locks    []descriptor.Lock
	locksErr error
}

// reading is what the steps of one Read share.
type reading struct {
	*node.Reader
	kernelTables
	options   *Options
	workloads *workloads
	pids      []int
	// snapshot is empty if nothing is attributed to cgroups.
	snapshot node.Snapshot
	// listing is empty if no socket is attributed to a cgroup.
	listing *node.Listing
	// hook is nil without BPF, and events are then empty.
	hook   *socket.TCPHook
	events socket.Events
	// gaps has the namespaces that lack a table, and unsampled those whose TCP sockets lack their counters.
	gaps      [socket.Protocols]gaps
	unsampled gaps
	// isPartial says that the host has processes, and so perhaps namespaces, that cannot be seen.
	isPartial bool
	// since is the start of a counter that begins now.
	since    time.Time
	problems health.Problems
}

// NewTracker returns a Tracker for a node. It must be closed.
func NewTracker(n *node.Node, options Options) *Tracker {
	// The closes of one interval are those of the sockets that were read, and those that fell within a dump.
	const closesInDump = 1 << 16
	options.Sockets.Inodes = options.TCPTotals && options.CgroupSockets
	t := &Tracker{options: options, reader: socket.NewReader(n.Host, options.Sockets, options.Limit), owners: newOwnerFinder(n.Host, options.Descriptors)}
	if options.TCPTotals && n.Host.RequireLive() == nil {
		mounts, _ := n.Index.Mounts() // each reading reports an error
		if t.hook, t.hookErr = socket.AttachTCPHook(options.CgroupSockets && mounts.Version() != "v2", options.Limit+closesInDump, options.Health); t.hookErr != nil {
			t.hookErr = health.Errorf(health.ReasonOf(t.hookErr), "TCP's bytes, retransmits and opened connections are left out, since only BPF sees short connections: %s", t.hookErr.Error())
		}
		t.counters.AwaitsOwners = t.hook != nil && options.CgroupSockets
	}
	if options.UDPDrops && n.Host.RequireLive() == nil {
		// A host without BPF still has the drops that dumps see, so the error is news only where BPF works.
		var err error
		if t.udpHook, err = socket.AttachUDPHook(options.Health); err != nil && t.hook != nil {
			t.hookErr = fmt.Errorf("what a UDP socket drops just before it closes is left out: %w", err)
		}
	}
	return t
}

// Run does what is needed between readings, until ctx ends. It may be called beside Read.
func (t *Tracker) Run(ctx context.Context) {
	if t.hook != nil {
		t.hook.Run(ctx)
	}
}

// Close must wait until Run and Read have returned.
func (t *Tracker) Close() {
	if t.hook != nil {
		t.hook.Close()
	}
	if t.udpHook != nil {
		t.udpHook.Close()
	}
}

// Read takes one reading, within the current scrape of reader. It fails only if there is nothing to report.
func (t *Tracker) Read(ctx context.Context, reader *node.Reader) (*Usage, error) {
	r := &reading{Reader: reader, options: &t.options, workloads: &t.workloads, listing: new(node.Listing), hook: t.hook, since: reader.Now}
	if err := t.readTables(ctx, r); err != nil {
		return nil, err
	}
	overflows := t.takeOverflows(r)
	r.takeEvents()
	isFirst := t.lastReading.IsZero()
	if !isFirst {
		r.since = t.lastReading.Add(time.Millisecond) // so that a new series does not start on the end of an earlier one
	}
	t.lastReading = reader.Now

	owners := t.owners.find(ctx, r)
	byCgroup, byProcess := t.cgroups.begin(r, owners), t.processes.begin(ctx, r, owners)
	origins := t.listeners.begin(r)
	for i := range r.events.Closes {
		closed := &r.events.Closes[i]
		if risen, owner := t.counters.Close(closed); owner == "" {
			origins.add(closed.Origin(), &socket.Activity{Risen: risen})
		} else {
			byCgroup.addActivity(owner, &socket.Activity{Risen: risen})
		}
	}
	t.counters.Advance(r.Namespaces, owners.cgroupOf, func(seen *socket.Observation) {
		origins.noteListener(seen)
		byCgroup.add(seen)
		byProcess.addSocket(seen)
	})
	t.counters.CountOverflows(overflows, byCgroup.addOverflow)
	// The totals begin at the first reading. A connection that closed before it may be of any age.
	if !isFirst {
		origins.attribute(byCgroup.addActivity)
	}
	usage := &Usage{UsedDiag: r.UsedDiag, Sockets: byCgroup.ofHost(), Cgroups: byCgroup.ofCgroups()}
	byProcess.finish(ctx, usage)
	usage.Problem = health.Also(r.problems.Err(), t.hookErr)
	return usage, nil
}

func (t *Tracker) takeOverflows(r *reading) []socket.Overflow {
	if t.udpHook == nil {
		return nil
	}
	overflows, err := t.udpHook.Take()
	r.problems.Check(err)
	return overflows
}

// takeEvents comes between the dump and the listing of cgroups, so that the listing has those that the events name.
func (r *reading) takeEvents() {
	var err error
	if r.hook != nil {
		r.events, err = r.hook.Take()
		r.problems.Check(err)
	}
	if r.options.CgroupSockets && r.snapshot.Version != "" {
		if r.listing, err = r.Index.List(time.Now(), time.Minute); r.problems.Check(err) && health.IsResourceExhausted(r.listing.Problem) {
			r.problems.Check(r.listing.Problem)
		}
	}
}

func (t *Tracker) readTables(ctx context.Context, r *reading) (err error) {
	h, options := r.Host, r.options
	if err := h.RequireLive(); err != nil {
		return err
	}
	if r.pids, err = h.PIDs(&t.files); err != nil {
		return err
	}
	t.workloads.begin()
	if r.isPartial = !h.HasGlobalPIDs(); r.isPartial {
		r.problems.Check(health.Errorf(health.Namespace, "%s shows only a container's processes, and so only their sockets; mount the host's /proc below root_path, or use its pid namespace", h.Path("proc")))
	}
	// Within a container, as on a node of kind, the cgroups that can be seen are those of the processes that can.
	if options.CgroupSockets && r.problems.Check(cgroup.RequireWholeTree(h)) && r.isPartial {
		r.unsampled.add("")
	}
	if options.NeedsCgroups() {
		// A cgroup that is missing for lack of descriptors would have its counters start anew.
		if r.snapshot, err = r.Cgroups(); health.IsResourceExhausted(r.snapshot.Problem) {
			return r.snapshot.Problem
		}
		r.problems.Check(err)
	}
	if options.PerProcess || options.PerSet {
		_, err = r.Processes(ctx) // first, so that no process is read twice
		r.problems.Check(err)
	}
	var namespaces []socket.Namespace
	if options.Sockets != (socket.Selection{}) {
		if namespaces, err = r.findNamespaces(); len(namespaces) == 0 {
			return health.Also(err, errors.New("no network namespace can be seen"))
		}
		if !r.problems.Check(err) {
			r.unsampled.add("")
		}
	}

	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	if r.hook != nil {
		r.hook.BeginDump()
		defer func() { r.hook.EndDump(r.Namespaces) }()
	}
	r.kernelTables, err = t.runner.Do(ctx, func() (tables kernelTables) {
		if tables.Reading = t.reader.Read(ctx, namespaces); options.Locks {
			tables.locks, tables.locksErr = descriptor.ReadLocks(h)
		}
		return tables
	})
	if err == nil {
		err = ctx.Err() // namespaces may be missing
	}
	if err != nil {
		return fmt.Errorf("the sockets were not read within %v: %w", options.Timeout, err)
	}
	r.problems.Check(r.Problem)
	r.problems.Check(r.locksErr)
	options.Health.Dropped("sockets", r.Dropped)
	if errors.Is(r.locksErr, descriptor.ErrTooManyLocks) {
		options.Health.Dropped("lock_lists", 1)
	}
	r.findGaps()
	return nil
}

// FirstOf cuts a list at limit, and counts the rest as dropped.
func FirstOf[T any](drops health.Reporter, item string, all []T, limit int) []T {
	drops.Dropped(item, max(len(all)-limit, 0))
	return all[:min(len(all), limit)]
}
