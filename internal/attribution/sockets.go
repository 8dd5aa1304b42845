//go:build linux

package attribution

import (
	"maps"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/descriptor"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/socket"
)

// zeroReadings is how long a cgroup keeps a zero for a kind of socket that it no
// longer has. Zeros for every state would not fit a full node's budget of series.
const zeroReadings = 10

// Sockets are those of the host, or of a cgroup's subtree.
type Sockets struct {
	*socket.Summary
	// Totals count from Since. The sockets of a table that is missing catch up when it is back.
	Totals socket.Activity
	Since  time.Time
	// HasOpened and HasTraffic say that TCP's connections, and its bytes and retransmits, are all among the Totals.
	HasOpened, HasTraffic bool
	// These say which of the Summary's counts are complete and worth a series.
	HasProtocol [socket.Protocols]bool
	HasState    [socket.TCPStates]bool
}

// CgroupUsage is what one cgroup's subtree has open. Each part is nil where it has none.
type CgroupUsage struct {
	*cgroup.Cgroup
	// BelowWorkload is true for a pod's container and the like.
	BelowWorkload bool
	Sockets       *Sockets
	// Namespace is the network namespace that it owns.
	Namespace *socket.Namespace
	Files     descriptor.FileSet
}

// cgroupTotals follows the sockets of the host and of each cgroup from reading to reading.
type cgroupTotals struct {
	readings int
	host     socketTotals
	byID     map[uint64]*socketTotals
}

type socketTotals struct {
	since time.Time
	socket.Activity
	// These are the last readings at which a state or a protocol has a series.
	statesUntil    [socket.TCPStates]int
	protocolsUntil [socket.Protocols]int
}

func (t *socketTotals) noteKinds(summary *socket.Summary, reading int) {
	for state, count := range summary.States {
		if count > 0 {
			t.statesUntil[state] = reading + zeroReadings
		}
	}
	for protocol, count := range summary.Sockets {
		if count > 0 {
			t.protocolsUntil[protocol] = reading + zeroReadings
		}
	}
}

// cgroupSums adds up one reading's sockets by cgroup.
type cgroupSums struct {
	*cgroupTotals
	reading *reading
	owners  *owners
	// own has the sockets of each cgroup without its subtree, and under "" those of no cgroup.
	own map[string]*ownSockets
	// hostListeners are kept apart, since a port means something only in its namespace.
	hostListeners socket.Summary
}

type ownSockets struct {
	socket.Summary
	socket.Activity
}

// subtree is the sockets of a cgroup that is reported.
type subtree struct {
	socket.Summary
	// ownPorts are those that no workload, and no reported cgroup below this one, will show.
	ownPorts  map[uint16]bool
	namespace *socket.Namespace
}

func (t *cgroupTotals) begin(r *reading, owners *owners) *cgroupSums {
	if t.readings++; t.host.since.IsZero() {
		t.host.since = r.since
	}
	return &cgroupSums{cgroupTotals: t, reading: r, owners: owners, own: make(map[string]*ownSockets)}
}

func (c *cgroupSums) ownOf(cgroupPath string) *ownSockets {
	own := c.own[cgroupPath]
	if own == nil {
		own = new(ownSockets)
		c.own[cgroupPath] = own
	}
	return own
}

func (c *cgroupSums) add(s *socket.Observation) {
	own := c.ownOf(s.Cgroup)
	own.Summary.Add(s.Socket)
	own.Risen.Add(&s.Risen)
	if s.State == socket.Listen && s.Namespace.IsHost {
		c.hostListeners.Add(s.Socket)
	}
}

func (c *cgroupSums) addActivity(cgroupPath string, activity *socket.Activity) {
	c.ownOf(cgroupPath).Activity.Add(activity)
}

// addOverflow leaves out a socket that may be outside the container whose processes are all that can be seen.
func (c *cgroupSums) addOverflow(o *socket.Overflow, risen socket.Counts, dumpedOwner optional.Value[string]) {
	r, owner := c.reading, dumpedOwner.OrZero()
	if owner == "" && r.snapshot.Version == "v2" {
		owner = r.firstListed(o.CgroupIDs())
	}
	if owner != "" || dumpedOwner.Present() || !r.isPartial {
		c.addActivity(owner, &socket.Activity{Risen: risen})
	}
}

func (c *cgroupSums) ofHost() Sockets {
	all := new(socket.Summary)
	for _, own := range c.own {
		all.Merge(&own.Summary)
		c.host.Add(&own.Activity)
	}
	all.Listeners = c.hostListeners.Listeners

	sockets := Sockets{Summary: all, Totals: c.host.Activity, Since: c.host.since, HasOpened: c.reading.hook != nil, HasTraffic: c.reading.hasTraffic("")}
	for protocol := range socket.Protocols {
		sockets.HasProtocol[protocol] = c.reading.options.Sockets.Protocols[protocol] && c.reading.isComplete("", protocol)
	}
	for state := range sockets.HasState {
		sockets.HasState[state] = true
	}
	return sockets
}

// advance adds the reading to the totals of each cgroup that has had a socket. A cgroup keeps
// them while it is empty and has no series, since a job can come and go between two readings.
func (c *cgroupSums) advance() {
	risen := make(map[string]*socket.Activity)
	for cgroupPath, own := range c.own {
		for level := range cgroup.Lineage(cgroupPath) {
			if risen[level] == nil {
				risen[level] = new(socket.Activity)
			}
			risen[level].Add(&own.Activity)
		}
	}
	r, kept := c.reading, make(map[uint64]*socketTotals, len(c.byID))
	keep := func(id uint64, path string) {
		totals, activity := c.byID[id], risen[path]
		if totals == nil && activity == nil || kept[id] != nil {
			return
		}
		if totals == nil {
			totals = &socketTotals{since: r.since}
		}
		if kept[id] = totals; activity != nil {
			totals.Add(activity)
		}
	}
	for i := range r.snapshot.Cgroups {
		keep(r.snapshot.Cgroups[i].ID, r.snapshot.Cgroups[i].Path)
	}
	for i := range r.listing.Cgroups {
		keep(r.listing.Cgroups[i].ID, r.listing.Cgroups[i].Path)
	}
	c.byID = kept
}

func (c *cgroupSums) ofCgroups() []CgroupUsage {
	c.advance()
	r, subtrees := c.reading, c.subtrees()
	usages := make([]CgroupUsage, len(r.snapshot.Cgroups))
	for i := range usages {
		group := &r.snapshot.Cgroups[i]
		sum, totals := subtrees[group.Path], c.byID[group.ID]
		if usages[i] = (CgroupUsage{Cgroup: group, Namespace: sum.namespace}); totals != nil {
			usages[i].Sockets, usages[i].BelowWorkload = c.ofCgroup(group.Path, sum, totals), r.workloads.of(group.Path).belowWorkload
		}
	}
	return usages
}

func (c *cgroupSums) ofCgroup(path string, sum *subtree, totals *socketTotals) *Sockets {
	totals.noteKinds(&sum.Summary, c.readings)
	if !c.reading.workloads.of(path).inWorkload() { // or each slice would repeat the ports of every pod
		maps.DeleteFunc(sum.Listeners, func(port uint16, _ socket.AcceptQueue) bool { return !sum.ownPorts[port] })
	}
	sockets := &Sockets{Summary: &sum.Summary, Totals: totals.Activity, Since: totals.since}
	if totals.protocolsUntil[socket.TCP] > 0 || totals.Risen.Of(socket.BytesSent).Present() {
		sockets.HasOpened, sockets.HasTraffic = c.reading.hook != nil, c.reading.hasTraffic(path)
	}
	for protocol := range socket.Protocols {
		attributed := protocol != socket.Unix || c.owners.coversUnix || sum.namespace != nil
		sockets.HasProtocol[protocol] = attributed && totals.protocolsUntil[protocol] >= c.readings && c.reading.isComplete(path, protocol)
	}
	for state, until := range totals.statesUntil {
		sockets.HasState[state] = until >= c.readings
	}
	return sockets
}

func (c *cgroupSums) subtrees() map[string]*subtree {
	r := c.reading
	subtrees := make(map[string]*subtree, len(r.snapshot.Cgroups))
	for i := range r.snapshot.Cgroups {
		subtrees[r.snapshot.Cgroups[i].Path] = new(subtree)
	}
	for i := range r.Namespaces {
		if sum := subtrees[r.Namespaces[i].Owner]; sum != nil {
			sum.namespace = &r.Namespaces[i]
		}
	}
	for cgroupPath, own := range c.own {
		shown := r.workloads.of(cgroupPath).inWorkload()
		for level := range cgroup.Lineage(cgroupPath) {
			if sum := subtrees[level]; sum != nil {
				if sum.Merge(&own.Summary); !shown {
					sum.showPorts(&own.Summary)
				}
				shown = true
			}
		}
	}
	return subtrees
}

func (s *subtree) showPorts(own *socket.Summary) {
	if s.ownPorts == nil {
		s.ownPorts = make(map[uint16]bool)
	}
	for port := range own.Listeners {
		s.ownPorts[port] = true
	}
}
