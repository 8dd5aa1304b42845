//go:build linux

package explain

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

const (
	// minMany is the fewest processes that can be too many.
	minMany = 3
	// maxLivelock is how far back the growth is looked for that ended in thrashing.
	maxLivelock = 30 * time.Minute
	// Steady growth that lasts longRise is more than one job. A worker is taken to have started up after workerStart.
	longRise, workerStart = 10 * time.Minute, time.Minute
)

// change is the kind that took the last of a domain's room.
type change struct {
	kind oom.Kind
	rise
	// last is the curve of that kind during the domain's last climb.
	last curve
}

// findCause judges what grew, and only where little did, what filled the domain.
func (a *analysis) findCause() {
	c := a.changeIn(a.timelineOver(a.window))
	// A rise that began while the domain was already thrashing does not continue an earlier one.
	isNew := a.isThrashing() && a.thrashedBefore(c.over)
	if long := a.longChange(); long.shape != "" && (c.bytes < a.scale/10 || c.shape == oom.SteadyGrowth && c.kind == long.kind && !isNew) {
		c = long
	} else if a.isLastStraw(&c, &long) {
		c = change{kind: long.kind, rise: long.rise, last: a.timelineOver(long.over).curveOf(long.kind)}
	}
	// A livelock can outlast the window.
	if a.isThrashing() && c.bytes < a.scale/4 {
		if earlier := a.changeIn(a.timelineOver(maxLivelock)); earlier.bytes >= a.scale/4 && a.ranOutOfRoom(&earlier) {
			c = earlier
		}
	}
	kind, filled := a.filling()
	grew, cause := c.bytes >= a.scale/10 && c.shape != "", &a.Explanation.Cause
	switch {
	case a.isThrashing() && (!grew || c.ended > 0 && !a.ranOutOfRoom(&c) || c.bytes < a.scale/4 && a.thrashedBefore(c.over)):
		*cause = oom.Cause{Finding: oom.Thrashing, Bytes: a.Explanation.Refaulted.OrZero()}
		a.add(oom.Thrashing, true)
		if len(a.members) == 1 {
			a.blame(&a.members[0])
		}
		return
	case c.shape != "" && (!filled || kind == c.kind), grew && (kind == oom.AnonKind || a.wasThereBefore(kind)):
	case filled:
		c = change{kind: kind, rise: rise{bytes: a.now[kind]}}
	default:
		return
	}
	*cause = oom.Cause{Kind: c.kind, Bytes: uint64(c.bytes), Over: c.over}
	if c.kind == oom.AnonKind {
		a.blameForAnon(&c)
	} else {
		a.add(kindFindings[c.kind], kindFindings[c.kind] != "")
		a.add(c.shape, c.shape != "")
		a.blame(a.userOf(&c))
	}
}

// changeIn takes the kind that grew most in the last quarter of the domain, so that a warm-up before it is not blamed.
func (a *analysis) changeIn(line timeline) (most change) {
	climb := line[len(line)-len(line.curveOf().lastClimb(a.scale/4, a.scale)):]
	for kind := range oom.KindCount {
		if last := climb.curveOf(kind); most.last == nil || last.gain() > most.last.gain() {
			most = change{kind: kind, last: last}
		}
	}
	most.rise = line.curveOf(most.kind).rise(a.scale)
	return most
}

// longChange finds steady growth that began before the window, in the samples of the lists of processes.
func (a *analysis) longChange() change {
	line := a.timelineOver(math.MaxInt64)
	c := a.changeIn(line)
	for rest := line.curveOf(c.kind); rest[0].before > a.window; rest = rest[1:] {
		if rest = rest.sinceLowest().sinceKnee(); rest[0].before <= a.window || rest.gain() < a.scale/10 {
			break
		} else if rest.isSteady(a.scale) {
			c.rise = rise{shape: oom.SteadyGrowth, bytes: rest.gain(), over: rest[0].before}
			return c
		}
	}
	return change{}
}

// isLastStraw reports whether a spike only ended a long and much larger rise, as a garbage collector's
// cycle or a small job ends a leak. Copies after a fork stay the cause, since they have a remedy of their own.
func (a *analysis) isLastStraw(c, long *change) bool {
	return c.shape == oom.Spike && long.kind == c.kind && long.over >= longRise && long.bytes >= 3*c.bytes &&
		a.growthOver(c.over).copies < c.bytes/3
}

// wasThereBefore reports whether a kind is known not to have come in the last two seconds.
func (a *analysis) wasThereBefore(kind oom.Kind) bool {
	for i := range a.samples {
		if s := &a.samples[i]; a.at-s.At >= suddenTime && a.sizesOf(a.kindsOf(s))[kind] >= a.now[kind]/10*9 {
			return true
		}
	}
	return false
}

// ranOutOfRoom reports whether a rise ended only because next to no page cache or swap was left to take. Programs then evict
// each other's code, often for minutes, before the kernel gives up. That thrashing is the end of the rise, and no cause.
func (a *analysis) ranOutOfRoom(c *change) bool {
	taken := a.timelineOver(maxLivelock).curveOf().valueAt(c.ended / 2)
	return c.ended > 0 && int64(a.Domain.Usage.OrZero()+a.swapRoom.OrZero())-taken < a.scale/25
}

// thrashedBefore reports whether most of the refaults came before the last span.
func (a *analysis) thrashedBefore(span time.Duration) bool {
	earlier := slices.DeleteFunc(slices.Clone(a.past.Samples), func(s history.Sample) bool { return a.at-s.At < span })
	return earlier.Refaulted().OrZero() >= a.Explanation.Refaulted.OrZero()/2
}

// blame names the culprit, which is a neighbor unless it was killed, or the story is that of several processes.
func (a *analysis) blame(m *member) {
	if cause := &a.Explanation.Cause; m != nil {
		cause.Culprit = optional.Of(m.describe())
		a.add(oom.Neighbor, cause.Finding == "" && a.Victim.Present() && m.PID != a.Victim.OrZero().PID)
	}
}

func (a *analysis) blameForAnon(c *change) {
	cause := &a.Explanation.Cause
	if len(a.members) == 0 {
		a.add(c.shape, c.shape != "")
		return
	}
	if c.shape == "" {
		if largest := &a.members[0]; !a.blameMany(largest) && largest.own() > a.scale/2 {
			cause.Bytes = uint64(largest.own())
			a.blame(largest)
		}
		return
	}
	gain, recent := c.last.gain(), a.growthOver(c.last[0].before)
	// A process has added at least what the others are too small for. Its earlier size may be unknown, or read too late.
	added := func(m *member) int64 {
		return max(recent.added[m].OrZero(), gain-a.now[oom.AnonKind]+m.own())
	}
	grower := &a.members[0]
	for i := range a.members {
		if m := &a.members[i]; added(m) > added(grower) {
			grower = m
		}
	}
	// A worker that starts and grows to the size of the others is one too many. One that outgrows them is on its own.
	standsOut := added(grower) >= gain/3*2 && (grower.Started < a.at-max(c.over, a.window) || a.outgrew(grower))
	copied := recent.copies >= max(gain/3, a.scale/20)
	switch {
	case (!copied || recent.copies < gain/2) && !standsOut && a.blameMany(grower):
		if !copied && a.grewInSize(grower, c) {
			cause.Bytes, cause.Over = min(cause.Bytes, uint64(c.bytes)), c.over
			a.Explanation.Findings = slices.Insert(a.Explanation.Findings, 0, oom.SteadyGrowth)
		}
		a.add(oom.CopyOnWrite, copied)
	case copied:
		copies := max(recent.copies, a.growthOver(max(c.over, a.window)).copies)
		*cause = oom.Cause{Finding: oom.CopyOnWrite, Bytes: uint64(copies), Over: c.over, Count: len(recent.children), Example: recent.children[0].describe()}
		a.add(oom.CopyOnWrite, true)
		a.blame(recent.forker)
	case added(grower) >= gain/3 && a.blameBesideStep(grower, c):
	default:
		if added(grower) >= gain/3 {
			all := cmp.Or(a.growthOver(c.over).added[grower], optional.Of(grower.own())).OrZero()
			cause.Bytes = uint64(min(max(all, added(grower), 1), c.bytes))
			cause.Over = min(c.over, max(a.at-grower.Started, host.Tick))
			a.blame(grower)
		}
		a.add(c.shape, true)
	}
}

// peersOf returns the processes that are like m, with m, the largest first.
func (a *analysis) peersOf(m *member) (peers []*member) {
	for i := range a.members {
		other := &a.members[i]
		if mayShareCgroup(m, other) && (other.Name == m.Name || other.ParentPID == m.ParentPID && m.parent != nil) && other.own() >= m.own()/4 {
			peers = append(peers, other)
		}
	}
	return peers
}

// grewInSize reports whether m and its peers grew steadily in size and not in number, as workers do that all have the same leak.
func (a *analysis) grewInSize(m *member, c *change) bool {
	afterStart := m.Started < a.at-c.over-workerStart || c.over >= longRise || m.Forked && c.over >= workerStart
	return c.shape == oom.SteadyGrowth && afterStart &&
		!slices.ContainsFunc(a.peersOf(m), func(peer *member) bool { return peer.Started > a.at-c.over/4*3 })
}

func mayShareCgroup(m, other *member) bool {
	return m.Cgroup == other.Cgroup || m.Cgroup == "" || other.Cgroup == ""
}

func (a *analysis) outgrew(m *member) bool {
	return !slices.ContainsFunc(a.peersOf(m), func(peer *member) bool { return peer != m && peer.own() > m.own()/5*4 })
}

// blameMany reports whether m is one of many that together hold a quarter of the domain, and then blames the process that started them.
func (a *analysis) blameMany(m *member) bool {
	peers := a.peersOf(m)
	starter := starterOf(m, peers)
	peers = slices.DeleteFunc(peers, func(peer *member) bool { return peer == starter })
	var held int64
	for _, peer := range peers {
		held += peer.own()
	}
	if len(peers) < minMany || held < a.scale/4 || peers[0].own() > held/3*2 {
		return false
	}
	a.Explanation.Cause = oom.Cause{Finding: oom.ManyProcesses, Bytes: uint64(held), Count: len(peers), Example: peers[0].describe()}
	a.add(oom.ManyProcesses, true)
	a.blame(cmp.Or(starter, peers[0]))
	return true
}

// starterOf returns the nearest ancestor of m that all its peers come from, if that is in its cgroup.
func starterOf(m *member, peers []*member) *member {
	const maxDepth = 8
	lineOf := func(m *member) (line []*member) {
		for ; m != nil && len(line) < maxDepth; m = m.parent {
			line = append(line, m)
		}
		return line
	}
	for _, ancestor := range lineOf(m) {
		if !slices.ContainsFunc(peers, func(peer *member) bool { return !slices.Contains(lineOf(peer), ancestor) }) {
			if ancestor.PID == 1 || !mayShareCgroup(m, ancestor) {
				return nil
			}
			return ancestor
		}
	}
	return nil
}

// userOf returns the process behind a kind other than anonymous memory, or nil. The kernel does not
// count those by process, and the trigger alone proves nothing: any process may be the next to need a page.
func (a *analysis) userOf(c *change) *member {
	var users []*member
	for i := range a.members {
		m := &a.members[i]
		isTrigger, isAlone := optional.Of(m.PID) == a.Trigger.PID, len(a.members) == 1 && a.listed
		var uses bool
		switch written, known := m.Written.Get(); {
		case c.kind == oom.HugePagesKind:
			uses = int64(m.HugePages) >= c.bytes/2
		case c.kind == oom.ShmemKind && known:
			uses = int64(max(written, m.Shmem)) >= c.bytes/2
		default:
			// It must have been there to see it grow.
			uses = c.over > 0 && m.Started <= a.at-c.over/2 && (isAlone || isTrigger && m.PID == a.Victim.OrZero().PID && a.Scope != oom.HostScope)
		}
		if uses && isTrigger {
			return m
		} else if uses {
			users = append(users, m)
		}
	}
	if len(users) != 1 {
		return nil
	}
	return users[0]
}

// hasLargerNeighbor is for a kill that no process is blamed for.
func (a *analysis) hasLargerNeighbor() bool {
	i := slices.IndexFunc(a.members, func(m member) bool { return m.PID == a.Victim.OrZero().PID })
	return i > 0 && a.scale > 0 && !a.Explanation.Cause.Culprit.Present() && a.members[0].own() >= a.members[i].own()+a.scale/10
}
