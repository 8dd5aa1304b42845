//go:build linux

package stall

import (
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/psi"
)

const (
	// An observation is repeated at once, up to maxTries in all, until it finds a cause.
	maxTries = 3
	// A stall that has lasted for unexplainedAfter is reported without a cause.
	unexplainedAfter = 16 * time.Second
	// A stall is observed again at each reminder, after lookInterval at the latest, and when its share has risen by worsening.
	lookInterval, worsening = 5 * time.Minute, 0.25
	// maxCorrections bounds the reminders that come early, because the cause has changed.
	maxCorrections = 3
)

// episode is what is known of a follower's present episode.
type episode struct {
	// verdict is the latest with a cause, or nil if none was found in maxTries.
	verdict *verdict
	// quiet says that it is an aggressor, or that other records tell of its stall.
	quiet bool
	// It was last observed at lookedAt, when its share was lookedShare. tries counts those in a row that found no cause.
	lookedAt    time.Time
	lookedShare float64
	tries       int
	needsTrace  bool

	// event is nil until it has a start of its own, and crowd unless the host's records stand for it.
	event       *Event
	crowd       *crowd
	reminders   reminders
	corrections int
	// limited says that the rate limit has held back its start.
	limited bool
}

// wantsLook reports whether the stall goes on, and an observation is due.
func (f *follower) wantsLook(now time.Time) bool {
	dueAt := f.lookedAt.Add(lookInterval)
	if f.verdict == nil && !f.quiet {
		dueAt = f.lookedAt.Add(min(max(f.lookedAt.Sub(f.began), unexplainedAfter), lookInterval))
	}
	event, reminder := f.event, f.reminders.next
	if f.crowd != nil {
		event, reminder = f.crowd.event, f.crowd.reminders.next
	}
	if event != nil && event.Cause != OwnLoad && reminder.After(f.lookedAt) && reminder.Before(dueAt) {
		dueAt = reminder
	}
	return f.isStalling() && (f.needsTrace || f.tries > 0 && f.tries < maxTries || !now.Before(dueAt) || f.share() >= f.lookedShare+worsening)
}

// wanted adds the resources of the stalls that are due to be observed. The counters come first, since they often suffice.
// It reports whether any stall waits for its first trace.
func (d *defaults) wanted(now time.Time, counted, traced *psi.Selection) (isNew bool) {
	for _, f := range d.followers {
		switch {
		case !f.inEpisode() || !f.wantsLook(now):
		case f.needsTrace:
			traced[f.resource], isNew = true, isNew || f.verdict == nil && f.tries == 0
		default:
			counted[f.resource] = true
		}
	}
	return isNew
}

// observed gives every stall its verdict, whichever of them asked for the observation.
func (d *defaults) observed(o *observation, now time.Time) {
	byResource := make(map[psi.Resource]verdicts)
	for _, f := range d.stalled() {
		counters := o.rises[f.resource]
		if counters == nil {
			continue
		}
		threshold := time.Duration(workloadTriggers[f.resource].share() * float64(o.span))
		if byResource[f.resource] == nil {
			byResource[f.resource] = o.judgeWorkloads(f.resource, threshold/2)
		}
		v, explainedBelow := byResource[f.resource][f.cgroup], false
		if f.cgroup == "" {
			for workload := range byResource[f.resource] {
				explainedBelow = explainedBelow || counters[workload].Stalled >= threshold
			}
			if !explainedBelow && shareOf(counters[""].Stalled, o.span) >= f.trigger.share()/2 {
				var notVictims []string
				v, notVictims = o.judgeSubtree(f.resource, "")
				v.MostStalled = counters.mostStalled("", notVictims)
			}
		}
		switch {
		case explainedBelow:
			f.quiet = true
			f.looked(now, true)
		case v != nil && v.needsTrace && !o.traced[f.resource]:
			f.needsTrace = f.wantsLook(now)
		case v != nil && v.Cause != "":
			// If it harms others too little for them to get a record, no record at all would tell of its stall.
			v.aggressor = slices.ContainsFunc(v.harmed, func(victim string) bool {
				other := d.followers[followerKey{f.resource, victim}]
				return counters[victim].Stalled >= threshold || other != nil && other.inEpisode()
			})
			d.take(f, v)
			f.quiet = v.aggressor
			f.looked(now, true)
		case f.wantsLook(now):
			f.looked(now, false)
			f.needsTrace = v != nil && v.needsTrace && f.tries < maxTries
			if v != nil && f.tries >= maxTries { // what explained it earlier no longer does
				f.verdict, f.quiet = nil, false
			}
		}
	}
	d.report(now)
}

func (f *follower) looked(now time.Time, found bool) {
	// The window may still have time from before the stall.
	f.lookedAt, f.lookedShare, f.needsTrace = now, max(f.share(), f.last.shareSince(f.first)), false
	if f.tries++; found {
		f.tries = 0
	}
}

func (d *defaults) take(f *follower, v *verdict) {
	old := f.verdict
	// Who grew shows best at the start. Later, pages only move between the workloads.
	if old != nil && len(old.Culprits) > 0 && old.Culprits[0].Grew > 0 && old.Cause == v.Cause && old.Limit.Cgroup == v.Limit.Cgroup {
		v.Culprits, v.aggressor = old.Culprits, old.aggressor
	}
	if v.aggressor {
		v.blameItself()
	}
	v.Evidence = d.node.named(v.Evidence)
	f.verdict = v
}

// report sends the starts and the reminders that are due.
func (d *defaults) report(now time.Time) {
	stalled := d.stalled()
	for _, c := range d.crowds {
		c.regroup(stalled)
	}
	for _, f := range stalled {
		switch {
		case f.quiet || f.crowd != nil:
		case f.event != nil:
			d.remind(f, now)
		case d.isToldElsewhere(f, stalled):
		case f.verdict != nil || f.isStalling() && now.Sub(f.began) >= unexplainedAfter && !d.isInFirstTrace(f):
			d.start(f, stalled, now)
		}
	}
	d.reportCrowds(stalled, now)
}

// isInFirstTrace reports whether its culprits are a few seconds away. On a starved host, loading the hooks takes long.
func (d *defaults) isInFirstTrace(f *follower) bool {
	return f.tries == 0 && (d.inspector.isLoading(f.resource) || d.inspector.before != nil && d.inspector.traced[f.resource])
}

// isToldElsewhere reports whether the host only repeats a workload, or a stall on I/O only one on memory.
func (d *defaults) isToldElsewhere(f *follower, stalled []*follower) bool {
	if f.cgroup == "" {
		f.quiet = slices.ContainsFunc(stalled, func(other *follower) bool { return other != f && other.resource == f.resource })
		return f.quiet
	}
	ofMemory := d.followers[followerKey{psi.Memory, f.cgroup}]
	return f.resource == psi.IO && ofMemory != nil && ofMemory.inEpisode() && f.verdict != nil && f.verdict.Cause.isOfMemory()
}

func (f *follower) evidence() Evidence {
	if f.verdict == nil {
		return Evidence{}
	}
	return f.verdict.Evidence
}

func (d *defaults) start(f *follower, stalled []*follower, now time.Time) {
	if f.cgroup != "" && d.joinCrowd(f, stalled) {
		return
	}
	if f.limited = !d.episodes.AllowN(now, 1); f.limited {
		return
	}
	f.event = d.newEpisode(f.trigger, f.cgroup)
	f.event.Evidence = f.evidence()
	f.reminders.schedule(now)
	d.addReclaim(f.event, f.first, f.last)
	d.send(f.event, Start, f.first, f.last)
}

// remind waits for a fresh observation, but not for long. A workload that stalls only itself needs no reminder.
func (d *defaults) remind(f *follower, now time.Time) {
	latest, due := f.evidence(), f.reminders.next
	switch {
	case !f.isStalling():
		return
	case !now.Before(due) && latest.Cause != OwnLoad && (!f.lookedAt.Before(due) || now.Sub(due) >= unexplainedAfter):
		f.reminders.schedule(now)
	case f.verdict != nil && !latest.sameCause(&f.event.Evidence) && f.corrections < maxCorrections && (len(latest.Culprits) > 0 || latest.Limit.Cgroup != ""):
		f.corrections++
	case !now.Before(due) && latest.Cause == OwnLoad && f.event.Cause != OwnLoad:
		// Otherwise the end would blame a culprit that is long gone for the whole episode.
		f.reminders.schedule(now)
	default:
		return
	}
	f.event.Evidence = latest
	d.addReclaim(f.event, f.first, f.last)
	d.send(f.event, Ongoing, f.first, f.last)
}

// end repeats the cause and the culprits of the last record.
func (d *defaults) end(f *follower) {
	isGone, since := !f.emptySince.IsZero(), f.last.at.Add(-2*tickInterval)
	if isGone { // a process that thrashes is slow to exit
		since = f.last.at.Add(-defaultWindow)
	}
	outcome, killID := d.outcomeOf(f.cgroup, since, isGone)
	if f.event != nil {
		f.event.Outcome, f.event.KillID = outcome, killID
		f.event.Evidence = f.event.withoutCounters()
		d.send(f.event, End, f.first, f.last)
	} else if f.limited {
		d.options.Health.Dropped("stall_episodes", 1)
	}
	if f.crowd != nil && outcome == Recovered {
		f.crowd.recovered = true
	}
	f.began, f.episode = time.Time{}, episode{}
}

// withoutCounters leaves out what was counted in one observation, and so says nothing of a whole episode.
func (e *Evidence) withoutCounters() Evidence {
	return Evidence{Cause: e.Cause, Culprits: e.Culprits, Limit: e.Limit, LimitSize: e.LimitSize, Device: e.Device, MostStalled: e.MostStalled}
}
