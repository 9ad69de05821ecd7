package shed

import (
	"math"
	"time"
)

// Priority orders calls: 1 is low, 2 normal, 3 high and 4 critical.
type Priority int8

const priorities = 4

func (p Priority) rank() int { return min(max(int(p), 1), priorities) - 1 }

// patience is the wait for a processor after which a call is dropped.
func (p Priority) patience() time.Duration { return 20 * time.Millisecond << (2 * p.rank()) }

// demand finds the rank at which capacity runs out, counting from the top.
type demand struct {
	// offered and seconds fade together, so that their ratio is a recent rate.
	offered [priorities]float64
	seconds float64
	cutoff  int
	// known is false until the first update.
	known bool
}

// newDemand takes the time over which the first calls to be seen have gathered.
func newDemand(gathered time.Duration) demand {
	return demand{seconds: gathered.Seconds(), cutoff: priorities - 2}
}

func (d *demand) offer(rank int) {
	d.offered[rank]++
	if !d.known {
		d.cutoff = min(d.cutoff, rank)
	}
}

func (d *demand) update(elapsed time.Duration, capacity float64) {
	d.known = true
	d.seconds += elapsed.Seconds()
	room := capacity * d.seconds
	sum := 0.0
	for rank := priorities - 1; rank >= 0 && sum <= room+math.Sqrt(room); rank-- {
		if d.offered[rank] >= 0.5 {
			sum += d.offered[rank]
			d.cutoff = rank
		}
	}
	// A slow server needs longer to see enough calls.
	keep := math.Exp(-elapsed.Seconds() / min(max(0.5, 50/capacity), 5))
	d.seconds *= keep
	for rank := range d.offered {
		d.offered[rank] *= keep
	}
}
