package forecast

import (
	"slices"
	"time"
)

// MaxGap is the time without a sample after which the past is forgotten.
const MaxGap = 10 * time.Minute

// A gap is filled with a straight line, on which a step would pass for a leak. So no gap may be
// more than gapShare of a climb. One of up to minGap seconds is too short to matter to any climb.
const gapShare, minGap = 1. / 3, minSeconds * gapShare

// gap is a time without samples.
type gap struct{ From, To float64 }

// gaps has those that can still be more than gapShare of a climb.
type gaps []gap

// extend takes the time from one sample to the next.
func (g gaps) extend(from, to float64) gaps {
	// The factor of two is a margin, since a climb ends with its last whole bucket, some time before now.
	g = slices.DeleteFunc(g, func(old gap) bool { return to-old.From > 2*(old.To-old.From)/gapShare })
	if to-from > minGap {
		g = append(g, gap{from, to})
	}
	return g
}

// hide reports whether one gap is more than gapShare of a time.
func (g gaps) hide(from, to float64) bool {
	return slices.ContainsFunc(g, func(unseen gap) bool { return min(unseen.To, to)-max(unseen.From, from) > gapShare*(to-from) })
}
