//go:build linux

package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// topOf names the largest of those that are there after a kill, and the victim and the trigger as they were.
func topOf(kill *oom.Kill, after listing, earlier []listing, window time.Duration) []oom.Process {
	victim, known := kill.Victim.Get()
	began := kill.Time.Add(-window)
	earlier = slices.DeleteFunc(slices.Clone(earlier), func(l listing) bool { return l.at.After(kill.Time) })
	for len(earlier) > 1 && earlier[1].at.Before(began) {
		earlier = earlier[1:]
	}
	all := slices.Clone(after.largest)
	// The rest of a group is dying, so the last listing knows it better.
	if kill.OfGroup && len(earlier) > 0 {
		for _, p := range earlier[len(earlier)-1].largest {
			if i := slices.IndexFunc(all, func(other listed) bool { return other.PID == p.PID }); i < 0 {
				all = append(all, p)
			} else {
				all[i].Resident = max(all[i].Resident, p.Resident)
			}
		}
	}
	all = slices.DeleteFunc(all, func(p listed) bool { return p.PID == victim.PID || p.created.After(kill.Time) })
	if known {
		all = append(all, listed{oom.Process{PID: victim.PID, Name: victim.Name, Cgroup: kill.Cgroup, Resident: victim.Resident()}, victim.Created.OrZero()})
	}
	if trigger := &kill.Trigger; trigger.Resident.Present() && trigger.PID.OrZero() != victim.PID {
		i := slices.IndexFunc(all, func(p listed) bool { return p.PID == trigger.PID.OrZero() })
		if i < 0 {
			i, all = len(all), append(all, listed{oom.Process{PID: trigger.PID.OrZero(), Name: trigger.Name}, trigger.Created})
		}
		all[i].Resident = trigger.Resident.OrZero()
	}
	slices.SortStableFunc(all, func(a, b listed) int { return cmp.Compare(b.Resident, a.Resident) })
	top := make([]oom.Process, min(len(all), namedProcesses))
	for i := range top {
		top[i] = all[i].Process
		top[i].Growth, top[i].Young = all[i].growth(earlier, began), all[i].created.After(began)
	}
	return top
}

// growth counts from the first listing that has the process, or from nothing if it began in the window.
func (p *listed) growth(earlier []listing, began time.Time) (unknown optional.Value[int64]) {
	if p.created.After(began) {
		return optional.Of(int64(p.Resident))
	}
	for _, l := range earlier {
		same := func(other listed) bool {
			return other.PID == p.PID && (p.created.IsZero() || other.created.Equal(p.created))
		}
		if i := slices.IndexFunc(l.largest, same); i >= 0 {
			return optional.Of(int64(p.Resident) - int64(l.largest[i].Resident))
		}
	}
	return unknown
}
