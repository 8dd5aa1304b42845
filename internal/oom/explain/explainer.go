//go:build linux

package explain

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
	"github.com/kernelwatch/kernelwatch/internal/timeout"
)

const (
	// ReadTimeout is the longest that a record waits for what is read after its kill.
	ReadTimeout = 500 * time.Millisecond
	// WarningReadTimeout is for a warning and for a node near an eviction. They have time to spare, and on a busy host would otherwise lack their culprit.
	WarningReadTimeout = 3 * time.Second
	// What is read later than this no longer shows the domain of the kill.
	maxReadDelay = 3 * time.Second
	// FullRecords is how many victims of one incident get the history, the processes and the stacks.
	FullRecords = 10
)

// Explainer explains kills by a History. It is not safe for concurrent use.
type Explainer struct {
	history *history.History
	window  time.Duration

	// The readers are used only through reading.
	reading timeout.Runner[afterKill]
	reader  *history.Reader
	files   kernelfile.Reader

	findingVolume timeout.Runner[optional.Value[oom.EmptyDir]]
	// first is the first kill of the latest incident, which has had so many victims.
	first   oom.Kill
	victims int
}

// New returns an Explainer that considers the window before a kill. The History must be running.
func New(h *history.History, window time.Duration) *Explainer {
	return &Explainer{history: h, window: window, reader: h.NewReader()}
}

// afterKill is a domain as it is just after a kill.
type afterKill struct {
	memory    cgroup.Memory
	totals    history.Sample
	processes []process.Footprint
	// listed says that the processes could be seen.
	listed bool
	// ownLimit is that of the victim's cgroup.
	ownLimit        optional.Value[uint64]
	countsHugePages bool
}

// Explain completes a kill's Domain and sets its Explanation.
func (e *Explainer) Explain(kill *oom.Kill) {
	if kill.IncidentID == e.first.IncidentID {
		e.victims++
		e.explainLater(kill)
		e.nameVictimsProgram(e.evidenceAbout(kill, e.window))
		takeListedEntryPoint(kill, e.first.Explanation.Top)
		return
	}
	found := e.evidenceAbout(kill, e.window)
	if !kill.Recovered && (kill.Scope == oom.HostScope || kill.Domain.Path != "") {
		e.gather(found)
	}
	found.conclude()
	e.namePrograms(found)
	if !kill.Recovered && time.Since(kill.Time) <= maxReadDelay {
		e.nameEmptyDir(kill)
	}
	kill.Members = nil // a record may wait long in the queue
	e.first, e.victims = *kill, 1
}

// Now explains a domain as it is at its last sample, without a victim. Growth counts over span or the window,
// whichever is longer, as far as the history knows it. It waits for the processes no longer than wait.
func (e *Explainer) Now(d history.Domain, span, wait time.Duration) (oom.Domain, oom.Explanation) {
	state := oom.Kill{Time: time.Now(), Scope: oom.CgroupScope, Cgroup: d.Path}
	state.Domain = oom.Domain{Path: d.Path, ID: d.ID, Limit: optional.Of(d.Limit()), IsHigh: d.Max != optional.Of(d.Limit())}
	if d.Path == "" {
		state.Scope = oom.HostScope
	}
	found := e.evidenceAbout(&state, max(span, e.window))
	found.past = e.history.Before(found.at, d.Path, d.ID)
	for _, s := range found.past.Samples {
		if s.Kinds == nil {
			continue
		}
		state.Domain.Usage, state.Domain.Breakdown = optional.Of(s.Usage), optional.Of(oom.Breakdown{Source: oom.FromSample, Kinds: *s.Kinds})
		if d.Path == "" {
			state.Domain.Usage = optional.Of(s.Kinds.Resident())
		}
	}
	now := e.read(&state, true, wait)
	if now.countsHugePages {
		addHugePages(&state.Domain, math.MaxUint64)
	}
	found.takeIn(&now, e.window)
	found.conclude()
	e.namePrograms(found)
	e.nameEmptyDir(&state)
	return state.Domain, state.Explanation
}

// HostUntil returns the host's limit, and as much of its window before a time as the history still has.
func (e *Explainer) HostUntil(end time.Time) (d oom.Domain, moments []oom.Moment) {
	at := host.BootClock.Now() - time.Since(end)
	past := e.history.Before(at, "", 0)
	moments = momentsOf(past.Samples.UpTo(history.Sample{At: at}, e.window))
	return oom.Domain{Limit: past.Domain.Max}, moments[:len(moments)-1]
}

func (e *Explainer) evidenceAbout(kill *oom.Kill, window time.Duration) *evidence {
	found := &evidence{Kill: kill, at: host.BootClock.Now() - time.Since(kill.Time), window: window}
	if created, known := kill.Victim.OrZero().Created.Get(); known {
		// Creation times are all early by the same fraction of a second.
		found.victimStarted = found.at - e.history.Index().Host().CreationTime(found.at).Sub(created)
	}
	found.limitOf = func(path string) optional.Value[uint64] { return e.history.Before(found.at, path, 0).Domain.Max }
	return found
}

// explainLater shares the first victim's explanation. The others die with it, not for a neighbor.
func (e *Explainer) explainLater(kill *oom.Kill) {
	kill.Domain, kill.Explanation = e.first.Domain, e.first.Explanation
	x := &kill.Explanation
	x.Findings = slices.DeleteFunc(slices.Clone(x.Findings), func(f oom.Finding) bool {
		return f == oom.Neighbor || f == oom.GroupKill || f == oom.ParentLimit
	})
	if e.first.OfGroup {
		addGroupKill(kill)
	}
	if isBelowLimit(kill) {
		x.Findings = append(x.Findings, oom.ParentLimit)
	}
	if e.victims > FullRecords {
		x.History, x.Top = nil, nil
	}
}

func (e *Explainer) gather(found *evidence) {
	kill, path := found.Kill, found.Domain.Path
	found.past = e.history.Before(found.at, path, kill.Domain.ID)
	after := e.read(kill, time.Since(kill.Time) <= maxReadDelay, ReadTimeout)
	if time.Since(kill.Time) > maxReadDelay {
		after.memory.MemoryStat, after.totals, after.processes, after.listed = cgroup.MemoryStat{}, history.Sample{}, nil, false
	}

	last, knowsHost := e.history.HostMemory()
	if path == "" {
		completeHost(&kill.Domain, &last)
	} else {
		kill.Domain.Peak = cmp.Or(kill.Domain.Peak, after.memory.Peak)
		if after.countsHugePages {
			addHugePages(&kill.Domain, last.HugePages)
		}
		if estimate(kill, &after.memory); after.countsHugePages {
			addHugePages(&kill.Domain, last.HugePages)
		}
	}
	if knowsHost {
		// What others have in swap was not the domain's to take.
		room := last.SwapTotal
		if parts, hasParts := kill.Domain.Breakdown.Get(); hasParts {
			room = min(room, parts.Swap.OrZero()+last.SwapFree)
		}
		if limit, limited := after.memory.SwapLimit.Get(); limited {
			room = min(room, limit)
		}
		found.swapRoom = optional.Of(room)
	}
	found.takeIn(&after, e.window)
}

// takeIn joins the past with what was read at its end, and sets the History, which covers the window.
func (e *evidence) takeIn(after *afterKill, window time.Duration) {
	x, demand := &e.Explanation, demandOf(e.Kill)
	last := after.totals
	last.At, last.Usage = e.at, demand.OrZero()
	if parts, known := e.Domain.Breakdown.Get(); e.Scope == oom.HostScope {
		last.Unreclaimable = demand
	} else if known {
		last.Unreclaimable = parts.Unreclaimable(last.Usage)
	}
	samples := e.past.Samples.UpTo(last, window)
	x.History, x.Refaulted = momentsOf(samples), samples.Refaulted()
	if !demand.Present() {
		x.History = x.History[:len(x.History)-1]
	}
	e.past.Samples = samples[:len(samples)-1]
	e.past.Processes = slices.DeleteFunc(e.past.Processes, func(l history.ProcessList) bool { return l.At > e.at })
	e.listed, e.ownLimit = after.listed, after.ownLimit
	e.processes = e.processesAtKill(after.processes)
}

func momentsOf(samples history.Samples) []oom.Moment {
	moments := make([]oom.Moment, len(samples))
	for i, s := range samples {
		moments[i] = oom.Moment{Before: samples[len(samples)-1].At - s.At, Usage: s.Usage, Unreclaimable: s.Unreclaimable}
		if stalled, known := s.Stalled.Get(); known && i > 0 && samples[i-1].Stalled.Present() {
			// The last total is read after the kill, so its rise may be longer than its interval.
			moments[i].Stall = optional.Of(min(max(stalled-samples[i-1].Stalled.OrZero(), 0), s.At-samples[i-1].At))
		}
	}
	return moments
}

// read gives up after wait, and then less is said.
func (e *Explainer) read(kill *oom.Kill, recent bool, wait time.Duration) afterKill {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	path, own := kill.Domain.Path, kill.Cgroup
	after, _ := e.reading.Do(ctx, func() afterKill { return e.readAfter(path, own, recent) })
	return after
}

// readAfter runs in its own goroutine, since the host may be thrashing. Unless the kill is
// recent, it reads only what still holds, so that a backlog of kills is not held up.
func (e *Explainer) readAfter(path, own string, recent bool) (after afterKill) {
	mounts, _ := e.history.Index().Mounts() // without them only the host is read
	selection := cgroup.Selection{Files: cgroup.MemoryPeak | cgroup.SwapMax}
	if recent {
		selection.Files |= cgroup.MemoryStatFile
		after.totals = history.Sample{Stalled: e.reader.Stalled(mounts, path), Refaulted: e.reader.Refaulted(mounts, path)}
	}
	if path != "" {
		after.memory = mounts.Read(&e.files, path, selection).Memory
		if own != path && own != "" {
			after.ownLimit = mounts.Read(&e.files, own, cgroup.Selection{Files: cgroup.MemoryMax}).Memory.Limit
		}
		last, _ := e.history.HostMemory()
		after.countsHugePages = last.HugePages > 0 && cgroup.CountsHugePages(e.history.Index().Host())
	}
	if recent {
		after.processes, after.listed = e.reader.Processes(path)
	}
	return after
}
