package forecast

import (
	"math"
	"sync"
	"time"
)

// At most burst warnings are given at once, and then one in each refill seconds.
const burst, refill = 20, 6

// raised is the factor from which a larger capacity is taken for a new limit. The room in swap changes all the time.
const raised = 1.1

// minSooner is the seconds that a repeat must take off the announced time. Just before a kill, noise alone leaves under a third of it.
const minSooner = 5

// Sample is a domain at one time. Sizes are in bytes.
type Sample struct {
	// Path and ID are the cgroup's, and zero for the host.
	Path string
	ID   uint64
	At   time.Duration
	// Demand is what reclaim cannot drop, in memory or in swap. The domain runs out when that reaches Capacity.
	Demand, Capacity uint64
}

// Warning says that a domain is on course to run out.
type Warning struct {
	Path string
	// ID stays the same when the warning is repeated, and Repeats counts the earlier warnings that had it.
	ID       string
	Repeats  int
	TimeLeft time.Duration
	// The demand has risen by Rise bytes in the time Over.
	Rise uint64
	Over time.Duration
}

// Warner follows domains, and decides when each gets a warning. It is safe for concurrent use.
type Warner struct {
	newID   func(Sample) string
	dropped func()

	mu      sync.Mutex
	domains map[string]*domain
	// rising has the domains with an outlook, or with one that has only just lapsed.
	rising map[string]*domain
	// retired has the announcements that have just ended, for a kill that is still on its way.
	retired map[string]*announcement
	// now is the time of the last sample, and fullAt when the allowance of warnings will be back at burst.
	now, fullAt float64
	// awaited has the restored domains that have had no sample yet. They are ended at awaitedUntil.
	awaited      map[string]bool
	awaitedUntil float64
}

type domain struct {
	path    string
	id      uint64
	trend   trend
	outlook outlook
	// An outlook is kept until lapses, since noise can hide a climb for a bucket. Meanwhile the domain
	// still takes the place of those around it, but it is not climbing, and its own warning does not stand.
	climbing bool
	lapses   float64
	// told is nil unless the present rise has been announced.
	told *announcement
	// waiting says that a warning is due, and is held back by the allowance.
	waiting bool
}

// announcement is the last warning about a domain's rise.
type announcement struct {
	id      string
	repeats int
	// lender is the domain above or below that the warning named, or nil if it named this one.
	lender *domain
	// The domain was to run out at deadline, with this rate and capacity.
	deadline, rate, capacity float64
	// It ends when the demand falls below floor, or at expires.
	floor, expires float64
	// fill is the highest share of the capacity that the demand has had since.
	fill float64
}

// NewWarner returns a Warner that calls dropped for each warning that a storm of others has crowded out.
func NewWarner(newID func(Sample) string, dropped func()) *Warner {
	return &Warner{newID: newID, dropped: dropped, domains: map[string]*domain{}, rising: map[string]*domain{}, retired: map[string]*announcement{}}
}

// Observe takes a domain's next sample, and returns the warning to give now, if any.
func (w *Warner) Observe(sample Sample) (_ Warning, warn bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	d := w.follow(sample)
	// A raised limit takes a warning back, and is announced in its turn. Just after a restart, the kubelet's threshold may only be unknown.
	if d.told != nil && !d.outlook.due && d.trend.capacity > raised*d.told.capacity && w.now > w.awaitedUntil {
		w.retire(d)
	}
	if !d.outlook.due || d.isAnnounced() && !d.isMarkedlyWorse() {
		return Warning{}, false
	}
	if cover := w.coverOf(d); cover != nil {
		if d.waiting = false; d.told == nil && cover.told != nil {
			d.tell(cover.told.id, 0).lender = cover
		}
		return Warning{}, false
	}
	if w.isStillCovered(d) {
		return Warning{}, false
	}
	if d.waiting = w.fullAt-w.now > (burst-1)*refill; d.waiting {
		return Warning{}, false
	}
	w.fullAt = max(w.fullAt, w.now) + refill
	if d.isAnnounced() {
		d.tell(d.told.id, d.told.repeats+1)
	} else {
		d.tell(w.newID(sample), 0)
	}
	return d.warning(), true
}

// follow brings a domain's outlook up to date.
func (w *Warner) follow(sample Sample) *domain {
	if w.now = sample.At.Seconds(); len(w.awaited) > 0 {
		w.resume(sample)
	}
	d := w.domains[sample.Path]
	if d == nil {
		d = &domain{path: sample.Path, id: sample.ID}
		w.domains[d.path] = d
	}
	demand, capacity := float64(sample.Demand), float64(max(sample.Capacity, 1))
	if anew := d.trend.observe(w.now, demand, capacity); d.told != nil && (anew || demand < d.told.floor || w.now > d.told.expires) {
		w.retire(d)
	}
	var next outlook
	if next, d.climbing = d.trend.outlook(); d.climbing {
		d.outlook, d.lapses, w.rising[d.path] = next, w.now+max(next.age/8, 3*baseWidth), d
	} else if d.outlook.due = false; w.now > d.lapses {
		w.calm(d)
	}
	if told := d.told; told != nil {
		told.fill, told.expires = max(told.fill, demand/capacity), max(told.expires, w.now+next.timeLeft+next.age)
		// Thrashing can hold a domain just short of its limit for long.
		if demand >= relieved*capacity && demand >= told.floor {
			told.expires = max(told.expires, min(w.now+1, told.deadline+dueSeconds))
		}
	}
	return d
}

func (w *Warner) calm(d *domain) {
	if d.waiting {
		d.waiting = false
		w.dropped()
	}
	delete(w.rising, d.path)
}

// End forgets a domain.
func (w *Warner) End(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end(path)
}

func (w *Warner) end(path string) {
	delete(w.awaited, path)
	if d := w.domains[path]; d != nil {
		w.calm(d)
		w.retire(d)
		delete(w.domains, path)
	}
}

// Standing returns the warnings that still hold, with the time that is left now. One that waits its turn in a storm has no ID.
func (w *Warner) Standing() (standing []Warning) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range w.rising {
		if d.climbing && (d.isAnnounced() || d.waiting) {
			standing = append(standing, d.warning())
		}
	}
	return standing
}

func (d *domain) isAnnounced() bool {
	return d.told != nil && d.told.lender == nil
}

// isMarkedlyWorse reports whether a faster climb or a lower limit leaves under a third of the time that was announced.
func (d *domain) isMarkedlyWorse() bool {
	o, promised := &d.outlook, d.told.deadline-d.trend.now
	// The teeth of a sawtooth are fast too, but do not leave the announced course.
	faster := o.rate > 2*d.told.rate && promised*d.told.rate-o.timeLeft*o.rate > o.rise/3
	return o.timeLeft < min(promised/3, promised-minSooner) && (faster || d.trend.capacity < (1-minRise)*d.told.capacity)
}

func (d *domain) tell(id string, repeats int) *announcement {
	o, t := &d.outlook, &d.trend
	told := &announcement{id: id, repeats: repeats, deadline: t.now + o.timeLeft, rate: o.rate, capacity: t.capacity, floor: o.floor, expires: t.now + o.timeLeft + o.age}
	if repeats > 0 {
		told.floor = min(told.floor, d.told.floor)
	}
	d.told = told
	return told
}

func (d *domain) warning() Warning {
	o := &d.outlook
	w := Warning{Path: d.path, TimeLeft: duration(o.timeLeft), Rise: uint64(max(o.rise, 0)), Over: duration(o.age)}
	if d.isAnnounced() {
		w.ID, w.Repeats = d.told.id, d.told.repeats
	}
	return w
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds)) * time.Second
}
