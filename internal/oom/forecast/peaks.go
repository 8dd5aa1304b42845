package forecast

// forgetPeaks is the seconds after which a peak that has not come again is forgotten. A weekly job is remembered.
const forgetPeaks = 8 * 24 * 3600

// peaks learns how high the demand goes and comes back from, as with a garbage collector, a batch job or the
// day's traffic. The way up to such a peak looks like a leak, and only the earlier peaks tell them apart.
type peaks struct {
	// usual is the highest peak that came twice, or after a steady climb. once is the highest of the others.
	usual, once peak
	// top is the highest demand since the last trough. While falling is set, it is that trough.
	top     peak
	falling bool
	// climbed says that a steady climb led to top.
	climbed bool
}

type peak struct{ at, size float64 }

func (p *peaks) observe(now, demand, capacity float64) {
	// A turn counts if it is large beside the room that is left.
	turn := max(minRise*capacity, (capacity-max(p.top.size, demand))/2)
	switch {
	case p.falling && demand < p.top.size, !p.falling && demand > p.top.size:
		p.top = peak{now, demand}
	case p.falling && demand > p.top.size+turn:
		p.top, p.falling, p.climbed = peak{now, demand}, false, false
	case !p.falling && demand < p.top.size-turn:
		p.remember(capacity)
		p.top, p.falling = peak{now, demand}, true
	}
}

// forgetTop keeps the present peak from being remembered, since a kill may have ended it.
func (p *peaks) forgetTop(now, demand float64) {
	if !p.falling {
		p.top, p.climbed = peak{now, demand}, false
	}
}

func (p *peaks) remember(capacity float64) {
	// Where kills are not watched, this is all that shows of one.
	if p.top.size > 0.98*capacity {
		return
	}
	proven := p.top
	if !p.climbed {
		proven.size = min(proven.size, p.once.sizeAt(p.top.at))
		p.once.raise(p.top, capacity)
	}
	p.usual.raise(proven, capacity)
}

// explain reports whether peaks from before a climb went about as high as it has come.
func (p *peaks) explain(c *climb, now, capacity float64) bool {
	usual := p.usual.sizeAt(now)
	return usual > 0 && p.usual.at < (c.began+c.ended)/2 && c.reached < usual+(capacity-usual)/2
}

func (p *peak) sizeAt(now float64) float64 {
	if now-p.at > forgetPeaks {
		return 0
	}
	return p.size
}

// raise takes a peak that is higher, or the date of one that is nearly as high.
func (p *peak) raise(other peak, capacity float64) {
	if size := p.sizeAt(other.at); other.size > size-minRise*capacity {
		*p = peak{other.at, max(size, other.size)}
	}
}
