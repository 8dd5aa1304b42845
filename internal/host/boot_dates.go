//go:build linux

package host

import (
	"slices"
	"sync"
	"time"
)

const (
	// minStep is the least jump of the wall clock that is followed: the kernel gives its boot in whole seconds.
	minStep = time.Second
	maxEras = 1024
)

// bootDates dates the boot anew whenever the wall clock is stepped, or the host
// has slept. What has once been dated keeps its date, since that is part of a
// resource. It is safe for concurrent use.
type bootDates struct {
	mu   sync.Mutex
	eras []era
	// checked is the time since boot up to which eras is final.
	checked time.Duration
}

// era is a span in which the wall clock was not stepped.
type era struct {
	after time.Duration
	// boot has a monotonic reading, so dates of different eras compare as they should.
	boot time.Time
}

func newBootDates(boot time.Time) *bootDates {
	now := time.Now()
	return &bootDates{eras: []era{{boot: now.Add(boot.Sub(now))}}, checked: BootClock.Now()}
}

// dateOf takes a time since boot that has passed.
func (b *bootDates) dateOf(sinceBoot time.Duration) time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if sinceBoot > b.checked {
		b.check(readClocks())
	}
	i := len(b.eras) - 1
	for i > 0 && sinceBoot <= b.eras[i].after {
		i--
	}
	return b.eras[i].boot.Add(sinceBoot)
}

func (b *bootDates) check(now time.Time, sinceBoot time.Duration) {
	boot := now.Add(-sinceBoot)
	boot = boot.Add(-time.Duration(boot.Nanosecond())) // as /proc/stat does; Truncate would drop the monotonic reading
	if differ(boot, b.eras[len(b.eras)-1].boot) {
		if len(b.eras) == maxEras {
			b.eras = slices.Delete(b.eras, 1, 2) // the first has the daemons
		}
		b.eras = append(b.eras, era{after: b.checked, boot: boot})
	}
	b.checked = sinceBoot
}

// differ sees a step on the wall clock, and sleep on the monotonic one.
func differ(a, b time.Time) bool {
	return a.Round(0).Sub(b.Round(0)).Abs() > minStep || a.Sub(b).Abs() > 2*minStep
}

// readClocks tries again if the thread was held up between the two.
func readClocks() (now time.Time, sinceBoot time.Duration) {
	for {
		before := BootClock.Now()
		now, sinceBoot = time.Now(), BootClock.Now()
		if sinceBoot-before < Tick {
			return now, sinceBoot
		}
	}
}
