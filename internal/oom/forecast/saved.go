package forecast

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// awaitSeconds is how long after the first sample a restored domain may go without one of its own.
const awaitSeconds = 15

// Saved is one domain, as it is kept across a restart. Its fields are a stored format, in bytes and in seconds since boot.
type Saved struct {
	// Path is not a string, since JSON would change one that is not UTF-8.
	Path []byte
	ID   uint64
	// Buckets has the low and the high of each bucket, in two little-endian bytes each: the tiers in order, and then the open bucket.
	Buckets                       []byte
	Closed                        int
	Origin, Now, Demand, Capacity float64
	Gaps                          []gap
	Climbs                        []savedClimb
	Usual, Once, Top              savedPeak
	Falling, Climbed, RanOut      bool
	Told                          *savedAnnouncement
}

type savedClimb struct {
	Tier                                                 int
	Began, Ended, Start, End, Rate, Reached, Lead, Floor float64
}

type savedPeak struct{ At, Size float64 }

type savedAnnouncement struct {
	ID      string
	Repeats int
	// Lender is the path of the domain that the warning named, if IsLent.
	IsLent                                         bool
	Lender                                         []byte
	Deadline, Rate, Capacity, Floor, Expires, Fill float64
}

const savedBucketBytes = 4 * (tiers*buckets + 1)

// Save returns what Restore needs to go on where w is.
func (w *Warner) Save() []Saved {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := make([]Saved, 0, len(w.domains))
	for _, d := range w.domains {
		all = append(all, d.save())
	}
	return all
}

func (d *domain) save() Saved {
	t, p := &d.trend, &d.trend.peaks
	s := Saved{
		Path: []byte(d.path), ID: d.id, Buckets: make([]byte, 0, savedBucketBytes), Closed: t.levels.closed,
		Origin: t.origin, Now: t.now, Demand: t.demand, Capacity: t.capacity, Gaps: slices.Clone(t.gaps),
		Usual: savedPeak{p.usual.at, p.usual.size}, Once: savedPeak{p.once.at, p.once.size}, Top: savedPeak{p.top.at, p.top.size},
		Falling: p.falling, Climbed: p.climbed, RanOut: t.ranOut,
	}
	for b := range t.allBuckets {
		s.Buckets = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(s.Buckets, uint16(b.low)), uint16(b.high))
	}
	for _, c := range t.climbs {
		s.Climbs = append(s.Climbs, savedClimb{c.tier, c.began, c.ended, c.start, c.end, c.rate, c.reached, c.lead, c.floor})
	}
	if told := d.told; told != nil {
		s.Told = &savedAnnouncement{told.id, told.repeats, told.lender != nil, nil, told.deadline, told.rate, told.capacity, told.floor, told.expires, told.fill}
		if told.lender != nil {
			s.Told.Lender = []byte(told.lender.path)
		}
	}
	return s
}

func (t *trend) allBuckets(yield func(*bucket) bool) {
	for i := range tiers * buckets {
		if !yield(&t.levels.tiers[i/buckets][i%buckets]) {
			return
		}
	}
	yield(&t.open)
}

// Restore takes what was saved in this boot. It must come before any other use of w, which an error leaves as it was.
func (w *Warner) Restore(all []Saved) error {
	if i := slices.IndexFunc(all, func(s Saved) bool { return !s.isSound() }); i >= 0 {
		return fmt.Errorf("the forecast of %q contradicts itself", all[i].Path)
	}
	w.awaited = make(map[string]bool, len(all))
	for i := range all {
		d := all[i].restore()
		w.domains[d.path], w.awaited[d.path] = d, true
	}
	for _, s := range all {
		if d := w.domains[string(s.Path)]; d.told != nil && s.Told != nil && s.Told.IsLent {
			if d.told.lender = w.domains[string(s.Told.Lender)]; d.told.lender == nil {
				d.told.lender = &domain{path: string(s.Told.Lender)}
			}
		}
	}
	// The host is sampled first, and must not take the warning of a cgroup whose sample is yet to come.
	for _, d := range w.domains {
		if o, found := d.trend.outlook(); found {
			d.outlook, w.rising[d.path] = o, d
		}
	}
	return nil
}

// isSound checks what would otherwise make a sample panic, divide by zero or never end.
func (s *Saved) isSound() bool {
	inBucket := s.Now - s.Origin - float64(s.Closed)*baseWidth
	return len(s.Buckets) == savedBucketBytes && s.Closed >= 0 && s.Closed < math.MaxInt32 && s.Origin >= -1 && inBucket > -1 && inBucket < baseWidth+1 &&
		!slices.ContainsFunc(s.Climbs, func(c savedClimb) bool { return c.Rate <= 0 })
}

func (s *Saved) restore() *domain {
	d := &domain{path: string(s.Path), id: s.ID, trend: trend{
		levels: levels{closed: s.Closed}, origin: s.Origin, now: s.Now, demand: s.Demand, capacity: s.Capacity, gaps: s.Gaps, ranOut: s.RanOut,
		peaks: peaks{peak{s.Usual.At, s.Usual.Size}, peak{s.Once.At, s.Once.Size}, peak{s.Top.At, s.Top.Size}, s.Falling, s.Climbed},
	}}
	rest := s.Buckets
	for b := range d.trend.allBuckets {
		*b, rest = bucket{level(binary.LittleEndian.Uint16(rest)), level(binary.LittleEndian.Uint16(rest[2:]))}, rest[4:]
	}
	for _, c := range s.Climbs {
		d.trend.climbs = append(d.trend.climbs, climb{c.Tier, c.Began, c.Ended, c.Start, c.End, c.Rate, c.Reached, c.Lead, c.Floor})
	}
	if told := s.Told; told != nil {
		d.told = &announcement{told.ID, told.Repeats, nil, told.Deadline, told.Rate, told.Capacity, told.Floor, told.Expires, told.Fill}
	}
	return d
}

// resume joins a sample to its restored domain, and ends those whose cgroups went while no samples were taken.
func (w *Warner) resume(sample Sample) {
	if w.awaitedUntil == 0 {
		w.awaitedUntil = w.now + awaitSeconds
		for _, d := range w.rising {
			d.outlook.timeLeft = max(d.outlook.timeLeft-(w.now-d.trend.now), 0)
		}
	}
	switch d := w.domains[sample.Path]; {
	case !w.awaited[sample.Path]:
	case d.id == sample.ID:
		delete(w.awaited, d.path)
		d.allowForUnseenKill(w.now, float64(sample.Demand))
	default:
		w.discard(d.path)
	}
	if w.now > w.awaitedUntil {
		for path := range w.awaited {
			w.discard(path)
		}
	}
}

// discard ends a restored domain without retiring its warning, which foretold no kill in the next cgroup with its path.
func (w *Warner) discard(path string) {
	w.domains[path].told = nil
	w.end(path)
}

// allowForUnseenKill takes the first sample after a restart. Nothing watched for kills meanwhile,
// so one is assumed if the demand has fallen sharply, or if the announced time has run out.
func (d *domain) allowForUnseenKill(now, demand float64) {
	t := &d.trend
	fell := demand < t.demand-(1-relieved)*t.capacity
	if fell {
		t.peaks.forgetTop(now, demand)
	}
	if d.told != nil && (fell || t.now < d.told.deadline && d.told.deadline < now) {
		t.ranOut = true
	}
}
