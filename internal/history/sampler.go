//go:build linux

package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

const (
	// relistTicks is how late a new limit on an old cgroup, or a late mount of the cgroups, is found.
	relistTicks = 30
	// statsPerTick bounds the readings of memory.stat, which is long and can make the kernel flush its counters.
	statsPerTick = 32
	// keepEnded is how long a domain is kept after its last sample, for a kill that is still on its way.
	keepEnded = 10 * time.Second
)

// Options say what Run samples.
type Options struct {
	// Window is how far back the samples reach.
	Window time.Duration
	// A cgroup has no history if Filter selects neither it nor anything below it.
	Filter cgroup.Filter
	// NoProcesses leaves out the lists of processes, which only explanations need.
	NoProcesses bool
	// Dropped is told how many populated cgroups are past the bound, each time that the cgroups are chosen.
	Dropped func(count int)
	// OnSample is called after each sample of each domain, and OnEnd after a cgroup's last: it has gone, become
	// idle or lost its limit, and may come back. Either may be nil. They run in Run's goroutine, and must not block.
	OnSample func(Domain, Sample)
	OnEnd    func(Domain)
	// IsAtRisk may be nil. A cgroup for which it is true has its limits read for each sample.
	IsAtRisk func(path string) bool
}

// Domain is a cgroup with a memory limit, or with no Path the host. Sizes are in bytes.
type Domain struct {
	Path string
	ID   uint64
	// Max and High are memory.max and memory.high. They are up to 30 seconds old while the usage is steady. The host's Max is its memory.
	Max, High optional.Value[uint64]
	// SwapRoom is how much more it can put in swap, by the limits on that and by what the host has free.
	SwapRoom uint64
}

// Limit is the lower of the two limits.
func (d *Domain) Limit() uint64 {
	if d.Max.Present() && d.High.Present() {
		return min(d.Max.OrZero(), d.High.OrZero())
	}
	return cmp.Or(d.Max, d.High).OrZero()
}

// domain is the state of a Domain.
type domain struct {
	// Only the sampler uses its limits, and the fields down to listed.
	Domain
	swapLimit optional.Value[uint64]
	usage     kernelfile.File
	// last is the last sample, and lastStat the last for which memory.stat or /proc/vmstat was read.
	last, lastStat Sample
	// listed is the sample at which its processes were last listed.
	listed Sample
	// isRestored says that its lists are all from an earlier run.
	isRestored bool

	// These are written under the History's mu. endedAt is 0 while the domain is sampled.
	past    Past
	endedAt time.Duration
	// highestDemand is since the last TakeHighestDemand.
	highestDemand optional.Value[uint64]
}

func (d *domain) isNearlyFull(usage uint64) bool {
	return usage >= d.Limit()/10*9
}

// sampler is the state of Run. It alone changes the domains, so it may read them without the lock.
type sampler struct {
	*History
	Options
	reader *Reader
	ticks  int
	// listing is the last tick's, and settled says that the tick before had the same.
	listing *node.Listing
	settled bool
	// maxListingAge is 0 to make the next tick walk the cgroups.
	maxListingAge time.Duration
	// processBudget is how many processes may still be read for lists.
	processBudget int
	// statBudget is how many cgroups may still have memory.stat read in this tick.
	statBudget int
	// compressed is the host's, when its use of swap last changed.
	compressed uint64
}

// Run samples the host and each cgroup with a memory limit that is not idle, once a second, until ctx ends. It is called once.
func (h *History) Run(ctx context.Context, options Options) {
	s := h.newSampler(options)
	defer s.close()
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		s.tick(time.Now(), host.DescriptorBudget().Histories)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (h *History) newSampler(options Options) *sampler {
	if options.NoProcesses { // they would be saved again and again, and never be brought up to date
		h.RestoreLists(nil)
	}
	return &sampler{History: h, Options: options, reader: h.NewReader()}
}

func (s *sampler) close() {
	for _, d := range s.cgroups() {
		d.usage.Close()
	}
}

// cgroups returns the domains that are sampled, without the host.
func (s *sampler) cgroups() []*domain {
	live := make([]*domain, 0, len(s.domains))
	for _, d := range s.domains {
		if d.endedAt == 0 && d.Path != "" {
			live = append(live, d)
		}
	}
	return live
}

// tick samples the host and at most room cgroups.
func (s *sampler) tick(now time.Time, room int) {
	// Without cgroups, only the host is sampled.
	listing, _ := s.index.List(now, s.maxListingAge)
	s.maxListingAge = relistTicks * sampleInterval
	unchanged := listing == s.listing
	s.listing = listing
	hostStalled := s.sampleHost(s.domains[""])
	// The cgroups are chosen after a change, and once more, since a cgroup gets its limit after its creation.
	if !unchanged || !s.settled || s.ticks%relistTicks == 0 {
		s.settled = unchanged
		s.choose(room)
	}
	s.statBudget = statsPerTick
	for _, d := range s.cgroups() { // in random order, so that all have their turn at the budget
		s.sampleCgroup(d, hostStalled)
	}
	if !s.NoProcesses {
		s.listProcesses(append(s.cgroups(), s.domains[""]))
	}
	s.ticks++

	sinceBoot := host.BootClock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.domains, func(_ string, d *domain) bool { return d.endedAt != 0 && sinceBoot-d.endedAt > keepEnded })
}

// candidate is a cgroup with a limit.
type candidate struct {
	Domain
	populated bool
	swapLimit optional.Value[uint64]
	// rank is lowest for the one that most needs a history.
	rank float64
}

// choose starts and ends the domains of cgroups.
func (s *sampler) choose(room int) {
	var chosen []candidate
	swapLimits := make(map[string]uint64)
	limits := s.listing.Mounts.NewReader(&s.reader.files, cgroup.Selection{Files: cgroup.MemoryMax | cgroup.MemoryHigh | s.ifSwap(cgroup.SwapMax)})
	for i := range s.listing.Cgroups {
		if entry := &s.listing.Cgroups[i]; !entry.IsIdle() && s.Filter.LeadsThrough(entry.Path) {
			group := cgroup.Cgroup{Path: entry.Path}
			if m := &group.Memory; limits.Read(&group, nil) && cmp.Or(m.Limit, m.High).Present() {
				chosen = append(chosen, candidate{Domain: Domain{Path: entry.Path, ID: entry.ID, Max: m.Limit, High: m.High}, populated: entry.Populated, swapLimit: m.SwapLimit})
			}
			if limit, limited := group.Memory.SwapLimit.Get(); limited {
				swapLimits[entry.Path] = limit
			}
		}
	}
	if limits.LackedResources() { // they would all seem to have lost their limits
		s.settled = false
		return
	}
	if len(chosen) > room {
		s.sortByNeed(chosen)
		s.Dropped(len(slices.DeleteFunc(chosen[room:], func(c candidate) bool { return !c.populated })))
		chosen = chosen[:room]
	}
	s.narrowSwapLimits(chosen, swapLimits)
	ids := make(map[string]uint64, len(chosen))
	for _, c := range chosen {
		ids[c.Path] = c.ID
	}
	for _, d := range s.cgroups() {
		if ids[d.Path] != d.ID {
			s.sampleCgroup(d, false) // its last values
			s.end(d)
		}
	}
	for _, c := range chosen {
		s.follow(c)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restored = nil
}

// sortByNeed puts populated cgroups first, and of those the nearest to their limits.
func (s *sampler) sortByNeed(candidates []candidate) {
	for i := range candidates {
		if c := &candidates[i]; c.populated {
			usage := s.listing.Mounts.Read(&s.reader.files, c.Path, cgroup.Selection{Files: cgroup.MemoryCurrent}).Memory.Usage
			c.rank = -1 - float64(usage.OrZero())/float64(max(c.Limit(), 1))
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.rank, b.rank) })
}

func (s *sampler) follow(c candidate) {
	d := s.domains[c.Path]
	if d == nil || d.endedAt != 0 {
		usage, err := s.listing.Mounts.OpenUsage(c.Path)
		if err != nil {
			return
		}
		ended := d
		d = &domain{Domain: c.Domain, usage: usage}
		if ended != nil && ended.ID == c.ID { // a kill from before it emptied may still be on its way
			d.past = ended.past
		}
		s.mu.Lock()
		if lists := s.restored[c.ID]; lists != nil {
			d.past.Processes, d.isRestored = lists, true
		}
		s.domains[d.Path] = d
		s.mu.Unlock()
	}
	d.Max, d.High, d.swapLimit = c.Max, c.High, c.swapLimit
}

func (s *sampler) end(d *domain) {
	if d.endedAt != 0 {
		return
	}
	d.usage.Close()
	if s.OnEnd != nil {
		s.OnEnd(d.Domain)
	}
	sinceBoot := host.BootClock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	d.endedAt = sinceBoot
}
