package forecast

import "math"

const (
	// A climb has at least so many buckets and seconds. What fills a limit faster is a spike, and gets no warning.
	minBuckets, minSeconds = 12, 28
	// minRise is the share of the capacity below which a rise is taken for noise.
	minRise = 0.02
	// maxScatter is how far a climb may stray from its line, as a share of its rise. Five even steps stray by 6%.
	maxScatter = 0.07
)

// climb is a straight line through the recent peaks of the demand, or through its troughs. Sizes are bytes, and times seconds.
type climb struct {
	tier int
	// It has run from the size start at the time began, to end at ended.
	began, ended float64
	start, end   float64
	// rate is the slope with which it goes on.
	rate float64
	// reached is the highest demand so far. Between two steps of a leak, the line leads that by up to lead.
	reached, lead float64
	// A demand below floor shows that the memory was given back.
	floor float64
}

// sizeAt follows the line only as far as the samples bear it out.
func (c *climb) sizeAt(now float64) float64 {
	return min(c.end+c.rate*(now-c.ended), c.reached+c.lead)
}

// findClimb returns the longest steady climb that ends with the last bucket, at the time ended.
func findClimb(past []bucket, unseen gaps, width, ended, capacity float64, ofTroughs bool) (climb, bool) {
	var envelope [buckets]float64
	for n := len(past); n >= minBuckets && float64(n)*width >= minSeconds; n-- {
		if unseen.hide(ended-float64(n)*width, ended) {
			continue
		}
		window, sizes := past[len(past)-n:], envelope[:n]
		fillEnvelope(sizes, window, ofTroughs)
		if !isLargeRise(sizes[0], sizes[n-1], capacity) {
			if ofTroughs { // a shorter window has no lower trough
				break
			}
			continue
		}
		c, steady := fit(sizes, capacity)
		if !steady || ofTroughs && isRagged(sizes, window) {
			continue
		}
		if c.floor = extremes(window[n/3:n*3/4]).low.bytes() - (c.end-c.start)/20; extremes(window[n*3/4:]).low.bytes() < c.floor {
			continue
		}
		// In a rise, a bucket's trough is at its start and its peak at its end.
		if ofTroughs {
			ended -= width
		}
		c.rate, c.began, c.ended = c.rate/width, ended-float64(n-1)*width, ended
		return c, true
	}
	return climb{}, false
}

// fillEnvelope gives each bucket the highest peak so far, or the lowest trough still to come. That takes out a sawtooth.
func fillEnvelope(sizes []float64, window []bucket, ofTroughs bool) {
	peak, trough := level(0), level(math.MaxUint16)
	for i := range window {
		if ofTroughs {
			i = len(window) - 1 - i
			trough = min(trough, window[i].low)
			sizes[i] = trough.bytes()
		} else {
			peak = max(peak, window[i].high)
			sizes[i] = peak.bytes()
		}
	}
}

// isRagged reports whether the troughs lie well above their envelope, which then rises only by chance.
func isRagged(sizes []float64, window []bucket) bool {
	var above float64
	for i, b := range window {
		above += b.low.bytes() - sizes[i]
	}
	return above/float64(len(window)) > maxScatter*(sizes[len(sizes)-1]-sizes[0])
}

func extremes(window []bucket) bucket {
	all := window[0]
	for _, b := range window {
		all = all.join(b)
	}
	return all
}

// isLargeRise reports whether a rise is more than noise, and would reach the capacity if it came twice more.
func isLargeRise(from, to, capacity float64) bool {
	return to-from >= max(minRise*capacity, (capacity-to)/2)
}

// fit returns the line through sizes that never fall, with its rate for each bucket, if they rise steadily.
func fit(sizes []float64, capacity float64) (_ climb, steady bool) {
	last := len(sizes) - 1
	rise := sizes[last] - sizes[0]
	var quarters [4]float64
	for i := range quarters {
		if quarters[i] = sizeAtShare(sizes, float64(i+1)/4) - sizeAtShare(sizes, float64(i)/4); quarters[i] < rise/10 {
			return climb{}, false
		}
	}
	whole, recent, latest := curveOf(sizes), curveOf(sizes[last/2:]), curveOf(sizes[last-max(last/3, 4):])
	// A warm-up slows down all the way, or has the shape of an S.
	slows := whole.finalSlope < 0.8*whole.slope || quarters[2]+quarters[3] < 0.7*(quarters[0]+quarters[1])
	isS := quarters[0]+quarters[3] < 0.85*(quarters[1]+quarters[2])
	if slows || isS || whole.scatter > maxScatter*rise || recent.levelsOffBelow(capacity) || latest.levelsOffBelow(capacity) {
		return climb{}, false
	}
	// The recent half decides as far as it differs by more than chance.
	weight := 0.0
	if change := math.Abs(recent.slope - whole.slope); change > 0 {
		weight = max(1-2*recent.slopeError/change, 0)
	}
	var step float64
	for i := 1; i < last; i++ {
		step = max(step, math.Abs(sizes[i+1]-2*sizes[i]+sizes[i-1]))
	}
	return climb{
		start: max(whole.end-whole.slope*float64(last), sizes[0]), end: whole.end + weight*(recent.end-whole.end),
		rate: whole.slope + weight*(recent.slope-whole.slope), reached: sizes[last], lead: step / 2,
	}, true
}

func sizeAtShare(sizes []float64, share float64) float64 {
	index, part := math.Modf(share * float64(len(sizes)-1))
	i := int(index)
	return sizes[i] + part*(sizes[min(i+1, len(sizes)-1)]-sizes[i])
}
