//go:build linux

package socket

import (
	"cmp"
	"maps"
)

const (
	// keepDumps is for how many dumps an entry is kept after its socket was last seen. A dump can skip a
	// socket whose neighbor closes, and that socket must not count as new in the next dump.
	keepDumps = 2
	// keepReadings is for how many readings an open connection is remembered once its namespace has no
	// process. It can close minutes later, and its bytes must not count again then.
	keepReadings = 240
)

// Tracker follows sockets from reading to reading, so that each byte counts once. The zero Tracker is ready.
type Tracker struct {
	// AwaitsOwners puts off counting a new connection without an owner for one reading. It
	// has most likely closed since the dump, and the hook then knows whose it was.
	AwaitsOwners bool

	readings uint64
	tables   map[tableKey]*trackedTable
	// entries are by cookie, which is unique on the host.
	entries map[uint64]*entry
	// closed has the ports of the connections that have closed since the last Advance.
	closed map[ports]bool
	drops  map[uint32]countedDrops
}

type tableKey struct {
	namespace uint64
	protocol  Protocol
}

type ports struct {
	local, remote uint16
}

// trackedTable is what is known of one Table.
type trackedTable struct {
	dumps, lastReading uint64
	// fromZero is false until the first dump of a table that was there at the first reading. Its sockets may be of any age.
	fromZero bool
	// last is the entry that entryOf returned most recently in this dump.
	last *entry
}

type entry struct {
	cookie uint64
	// next is the entry that followed this one in the last dump, and usually does again. Trying it
	// first avoids a map lookup, which among 100,000 sockets misses the CPU's cache.
	next     *entry
	counts   Counts
	cgroup   string
	table    *trackedTable
	lastDump uint64
}

// Observation is a socket in one reading, with what the Tracker knows from earlier readings.
type Observation struct {
	*Socket
	Namespace *Namespace
	// Cgroup is its owner's path, or "".
	Cgroup string
	// Risen is how far its counters rose since the reading before.
	Risen Counts
}

// Close returns what no reading has counted of a connection, and its last known owner or "".
// A reading's closes must come before its Advance.
func (tr *Tracker) Close(c *Close) (risen Counts, cgroup string) {
	if tr.closed == nil {
		tr.closed = make(map[ports]bool)
	}
	// A socket that has just closed may have given its port back.
	remote := c.record.RemotePort
	tr.closed[ports{c.record.LocalPort, remote}], tr.closed[ports{0, remote}] = true, true

	final, e := c.record.Traffic.counts(), tr.entries[c.record.Cookie]
	if e == nil {
		return final, ""
	}
	risen = e.counts.advance(&final, true)
	e.counts = Counts{} // the socket may connect again
	return risen, e.cgroup
}

// Advance calls visit for each socket of a reading. A socket's counters count from zero,
// unless it may be older than the first reading.
//
// If cgroupOf returns "", as it does for a closed socket, the socket keeps its last owner.
// Without one it gets the owner of its listener, or else that of its namespace.
func (tr *Tracker) Advance(namespaces []Namespace, cgroupOf func(*Socket) string, visit func(*Observation)) {
	if tr.readings++; tr.entries == nil {
		tr.entries, tr.drops = make(map[uint64]*entry), make(map[uint32]countedDrops)
	}
	before, seen := tr.tables, 0
	tr.tables = make(map[tableKey]*trackedTable, len(before))
	for i := range namespaces {
		namespace := &namespaces[i]
		for protocol, table := range namespace.Tables {
			key := tableKey{namespace.ID, Protocol(protocol)}
			t := before[key]
			if t == nil {
				t = &trackedTable{fromZero: tr.readings > 1}
			}
			tr.tables[key], t.lastReading = t, tr.readings
			seen += tr.advance(t, namespace, table, cgroupOf, visit)
		}
	}
	if tr.closed = nil; seen < len(tr.entries) {
		maps.DeleteFunc(tr.entries, tr.hasExpired)
	}
}

// advance returns the number of entries that it has seen.
func (tr *Tracker) advance(t *trackedTable, namespace *Namespace, table Table, cgroupOf func(*Socket) string, visit func(*Observation)) (seen int) {
	if table.Source == SockDiag {
		t.dumps++
	}
	listeners := make(map[uint16]string)
	observation := &Observation{Namespace: namespace}
	t.last = new(entry)
	for i := range table.Sockets {
		s := &table.Sockets[i]
		observation.Socket, observation.Cgroup, observation.Risen = s, cgroupOf(s), Counts{}
		if e := tr.entryOf(t, s); e != nil {
			if e.table == t && e.lastDump == t.dumps {
				continue // a dump can also repeat a socket
			}
			observation.Cgroup = cmp.Or(observation.Cgroup, e.cgroup)
			awaitsOwner := tr.AwaitsOwners && e.table == nil && observation.Cgroup == "" && s.IsConnection()
			if !t.fromZero || !awaitsOwner && !tr.mayHaveClosed(e, s) {
				previous := e.counts.Of(Drops)
				observation.Risen = e.counts.advance(&s.Counts, t.fromZero)
				tr.countDumpedDrops(observation, previous)
			}
			e.cgroup, e.table, e.lastDump = observation.Cgroup, t, t.dumps
			seen++
		}
		if s.Protocol == TCP && s.State == Listen {
			listeners[s.Local.Port] = observation.Cgroup
		}
		if observation.Cgroup == "" {
			observation.Cgroup = cmp.Or(listeners[s.Local.Port], namespace.Owner)
		}
		visit(observation)
	}
	t.last.next, t.fromZero = nil, t.fromZero || table.Source == SockDiag
	return seen
}

// mayHaveClosed reports whether Close may already have counted all that the dump saw of a socket. It
// goes by ports, since a dump can give a socket its cookie just after the hook has seen it close.
// Another socket with the same ports loses nothing: the next reading counts it, or its own close.
func (tr *Tracker) mayHaveClosed(e *entry, s *Socket) bool {
	return s.Protocol == TCP && !e.counts.known[BytesSent] && tr.closed[ports{s.Local.Port, s.Remote.Port}]
}

// entryOf returns nil for a socket that cannot be followed, or has nothing more to count.
func (tr *Tracker) entryOf(t *trackedTable, s *Socket) *entry {
	e := t.last.next
	if e == nil || e.cookie != s.Cookie {
		e = tr.entries[s.Cookie]
	}
	if e == nil && s.Cookie != 0 && s.State != TimeWait {
		e = &entry{cookie: s.Cookie}
		tr.entries[s.Cookie] = e
	}
	if e != nil {
		t.last.next, t.last = e, e
	}
	return e
}

func (tr *Tracker) hasExpired(_ uint64, e *entry) bool {
	missedDumps, missedReadings := e.table.dumps-e.lastDump, tr.readings-e.table.lastReading
	if missedDumps+missedReadings > 0 {
		e.next = nil // so that nothing leads to a deleted entry
	}
	return missedDumps > keepDumps || missedReadings > keepReadings || missedReadings > keepDumps && !e.counts.known[BytesSent]
}
