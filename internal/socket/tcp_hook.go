//go:build linux

package socket

// -mcpu=v2 keeps out the instructions that Linux 5.10 lacks.
//go:generate bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -tags linux -type close_record -type traffic -type origin tcp ../../bpf/tcp.c -- -mcpu=v2 -Wall -Werror

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/health"
)

// These are items of kernelwatch.dropped.
const lostCloses, lostOrigins = "tcp_closes", "tcp_owners"

// Origin is what the hook knows of a connection's owner.
type Origin struct {
	// CgroupID is 0 if unknown.
	CgroupID uint64
	// Listener is zero for a connection that was not accepted.
	Listener ListenerID
}

// ListenerID is a port in the network namespace with an inode.
type ListenerID struct {
	Network uint32
	Port    uint16
}

// Activity is what some connections did between two readings.
type Activity struct {
	Risen  Counts
	Opened [Directions]uint64
}

// Add adds other.
func (a *Activity) Add(other *Activity) {
	a.Risen.Add(&other.Risen)
	for direction, count := range other.Opened {
		a.Opened[direction] += count
	}
}

// Close is the end of a connection that a dump may have seen. It must pass through Tracker.Close.
type Close struct {
	record tcpCloseRecord
}

// Origin says whose it was.
func (c *Close) Origin() Origin {
	return c.record.Origin.origin()
}

// Events are what the hook has seen since the reading before.
type Events struct {
	// Sums have every connection that opened, and the traffic of those that closed and that no dump saw. On a
	// v1 or hybrid host, an Origin with both a cgroup and a listener says that the cgroup began to listen.
	Sums   map[Origin]*Activity
	Closes []Close
}

// sumTable is one of the two tables of the program.
type sumTable [1 << 12]tcpSums

// TCPHook counts TCP connections with the program of bpf/tcp.c. Only Run may be called beside its other methods.
// A connection in a namespace without a process counts only when it closes, and then with all its bytes.
// A SYN or a FIN can count as a byte when it crosses a reading, or follows a drop in the host's own queue.
type TCPHook struct {
	hooks  *bpf.Hooks
	ring   *bpf.Ring
	health health.Reporter
	drops  bpf.Drops
	// highestDumped and usesOdd are the values of the program's variables.
	highestDumped uint64
	usesOdd       bool
	// These three are what the last Take found. taken is the table that it put out of use.
	skipped  uint64
	taken    sumTable
	overflow tcpSums
	// copied is storage for reading a table.
	copied sumTable

	// mu guards closes, and reading from the ring buffer.
	mu     sync.Mutex
	closes []Close
	limit  int
}

// AttachTCPHook starts to count, and keeps at most limit closes for a Take. With
// byCaller, an Origin names the memory cgroup that called connect or listen, and not the socket's own.
func AttachTCPHook(byCaller bool, limit int, reporter health.Reporter) (*TCPHook, error) {
	spec, err := loadTcp()
	if err != nil {
		return nil, err
	}
	if err := spec.Variables[tcpVarByCaller].Set(byCaller); err != nil {
		return nil, err
	}
	if !byCaller {
		spec.Maps[tcpMapCallers].MaxEntries = 1
	}
	h := &TCPHook{health: reporter, drops: bpf.NewDrops(reporter), limit: limit}
	if h.hooks, err = bpf.Attach(spec, nil, tcpProgOnState); err != nil {
		return nil, err
	}
	if h.ring, err = bpf.OpenRing(h.hooks.Maps[tcpMapCloses]); err != nil {
		h.hooks.Close()
		return nil, err
	}
	return h, nil
}

// Close must wait until Run has returned.
func (h *TCPHook) Close() {
	h.ring.Close()
	h.hooks.Close()
}

// Run empties the ring buffer whenever it is filling up, until ctx ends.
func (h *TCPHook) Run(ctx context.Context) {
	for ctx.Err() == nil {
		err := h.ring.Wait(ctx, time.Time{})
		if err == nil {
			h.mu.Lock()
			err = h.ring.Drain(h.keep)
			h.mu.Unlock()
		}
		if err != nil {
			return // Take still reads it, and what does not fit is counted as lost
		}
	}
}

func (h *TCPHook) keep(data []byte) error {
	var c Close
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&c.record)), unsafe.Sizeof(c.record)), data)
	if len(h.closes) < h.limit {
		h.closes = append(h.closes, c)
	} else {
		h.health.Dropped(lostCloses, 1)
	}
	return nil
}

// BeginDump makes the hook report each close by itself, since a dump may see any socket.
func (h *TCPHook) BeginDump() {
	_ = h.hooks.Variables[tcpVarHighestDumped].Set(uint64(math.MaxUint64)) // this is mapped memory
}

// EndDump limits that to the sockets that this dump or an earlier one may have seen.
func (h *TCPHook) EndDump(namespaces []Namespace) {
	for n := range namespaces {
		sockets := namespaces[n].Tables[TCP].Sockets
		for i := range sockets {
			h.highestDumped = max(h.highestDumped, sockets[i].Cookie)
		}
	}
	_ = h.hooks.Variables[tcpVarHighestDumped].Set(h.highestDumped)
}

// Take returns what has happened since the last call. It must follow the dump, so that it has the
// close of every socket whose last counters the dump saw.
func (h *TCPHook) Take() (Events, error) {
	h.mu.Lock()
	ringErr := h.ring.Drain(h.keep)
	events := Events{Closes: h.closes, Sums: make(map[Origin]*Activity)}
	h.closes = nil
	h.mu.Unlock()

	h.drops.Update(lostCloses, h.hooks.Counter(tcpVarLostCloses))
	h.drops.Update(lostOrigins, h.hooks.Counter(tcpVarLostOrigins))
	sumsErr := h.takeSums(events.Sums)
	h.reportSkipped(events.Sums)
	return events, health.Also(ringErr, sumsErr)
}

// reportSkipped tolerates one skipped call for 1,000 connections. The kernel skips a call that interrupts
// another on its CPU, and that happens now and then on any busy server, which would be degraded for ever.
func (h *TCPHook) reportSkipped(sums map[Origin]*Activity) {
	var opened uint64
	for _, sum := range sums {
		opened += sum.Opened[Inbound] + sum.Opened[Outbound]
	}
	before := h.skipped
	if h.skipped = max(before, h.hooks.Skipped()); h.skipped-before > opened/1000 {
		h.health.Dropped(bpf.SkippedHooks, int(h.skipped-before))
	}
}

// takeSums reads each table twice: when it puts it out of use, and before it clears it at the
// next call. A program that had found a slot just before the switch can add to it in between.
func (h *TCPHook) takeSums(into map[Origin]*Activity) error {
	add := func(now, before *tcpSums) {
		origin := tcpOrigin(now.Origin).origin()
		if into[origin] == nil {
			into[origin] = new(Activity)
		}
		into[origin].Add(now.since(before))
		*before = *now
	}
	take := func(table *ebpf.Variable) error {
		err := table.Get(&h.copied)
		for i := range h.copied {
			if slot := &h.copied[i]; err == nil && slot.Origin.IsSet != 0 && *slot != h.taken[i] {
				add(slot, &h.taken[i])
			}
		}
		return err
	}
	variables := h.hooks.Variables
	var overflow tcpSums
	if variables[tcpVarOverflow].Get(&overflow) == nil && overflow != h.overflow {
		add(&overflow, &h.overflow)
	}
	inUse, resting := variables[tcpVarEven], variables[tcpVarOdd]
	if h.usesOdd {
		inUse, resting = resting, inUse
	}
	err := take(resting)
	h.taken, h.usesOdd = sumTable{}, !h.usesOdd
	return errors.Join(err, resting.Set(&h.taken), variables[tcpVarUsesOdd].Set(h.usesOdd), take(inUse))
}

// Ancestors returns the ids of the nearest ancestors that a cgroup had, the parent first. It may know none.
func (h *TCPHook) Ancestors(cgroupID uint64) []uint64 {
	var found tcpAncestors
	if h.hooks.Maps[tcpMapAncestors].Lookup(&cgroupID, &found) != nil {
		return nil
	}
	return found.Ids[:]
}

func (o tcpOrigin) origin() Origin {
	return Origin{o.CgroupId, ListenerID{o.Network, o.Port}}
}

func (s *tcpSums) since(before *tcpSums) *Activity {
	earlier, now := tcpTraffic(before.Traffic).counts(), tcpTraffic(s.Traffic).counts()
	return &Activity{earlier.advance(&now, true), [Directions]uint64{Inbound: s.Inbound - before.Inbound, Outbound: s.Outbound - before.Outbound}}
}

func (t tcpTraffic) counts() (c Counts) {
	c.set(BytesSent, t.Sent)
	c.set(BytesReceived, t.Received)
	c.set(Retransmits, t.Retransmits)
	return c
}
