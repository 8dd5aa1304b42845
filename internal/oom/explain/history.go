package explain

import (
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

const sampleInterval = time.Second

// A longer window keeps its last samples as they are, and thins those before.
const maxSamples, denseSamples = 90, 30

// sample is a domain at one time since boot.
type sample struct {
	at    time.Duration
	usage uint64
	// stalled and refaulted are the kernel's running totals; the second is read only now and then.
	stalled   optional.Value[time.Duration]
	refaulted optional.Value[uint64]
}

// history is oldest first.
type history []sample

func (h history) add(s sample, window time.Duration) history {
	// A kill is explained a little after it happened.
	const grace = 5 * time.Second
	h = slices.DeleteFunc(h, func(old sample) bool { return s.at-old.at > window+grace })
	if len(h) == maxSamples {
		closest := 1
		for i := 2; i < maxSamples-denseSamples; i++ {
			if h[i+1].at-h[i-1].at < h[closest+1].at-h[closest-1].at {
				closest = i
			}
		}
		h = slices.Delete(h, closest, closest+1)
	}
	if h == nil { // append would end with nearly twice the room
		h = make(history, 0, min((window+grace)/sampleInterval+2, maxSamples))
	}
	return append(h, s)
}

// upTo returns the window that ends with last.
func (h history) upTo(last sample, window time.Duration) history {
	kept := slices.DeleteFunc(slices.Clone(h), func(s sample) bool { return s.at >= last.at || last.at-s.at > window })
	return append(kept, last)
}

func (h history) moments() []oom.Moment {
	moments := make([]oom.Moment, len(h))
	for i, s := range h {
		moments[i] = oom.Moment{Before: h[len(h)-1].at - s.at, Usage: s.usage}
		if stalled, known := s.stalled.Get(); known && i > 0 && h[i-1].stalled.Present() {
			// The last total is read after the kill.
			moments[i].Stall = optional.Of(min(max(stalled-h[i-1].stalled.OrZero(), 0), s.at-h[i-1].at))
		}
	}
	return moments
}

// refaulted needs two readings.
func (h history) refaulted() (unknown optional.Value[uint64]) {
	read := slices.DeleteFunc(slices.Clone(h), func(s sample) bool { return !s.refaulted.Present() })
	if len(read) < 2 {
		return unknown
	}
	return optional.Minus(read[len(read)-1].refaulted, read[0].refaulted)
}
