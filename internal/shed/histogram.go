package shed

import (
	"math"
	"time"
)

const (
	// octave is the buckets from one latency to its double.
	octave = 8
	// buckets reach from noise to half a minute.
	buckets = 13 * octave
)

// A histogram counts calls by the logarithm of their latency.
type histogram [buckets]uint32

func bucketOf(latency time.Duration) int {
	return min(int(octave*math.Log2(max(float64(latency)/float64(noise), 1))), buckets-1)
}

func latencyOf(bucket int) time.Duration {
	return time.Duration(float64(noise) * math.Exp2((float64(bucket)+0.5)/octave))
}

func (h *histogram) since(earlier *histogram) histogram {
	var d histogram
	for i := range h {
		d[i] = h[i] - earlier[i]
	}
	return d
}

// count returns the calls in the buckets from low to high, both included.
func (h *histogram) count(low, high int) int {
	n := 0
	for i := max(low, 0); i <= high; i++ {
		n += int(h[i])
	}
	return n
}

func (h *histogram) total() int { return h.count(0, buckets-1) }

// median returns the bucket of the middle call.
func (h *histogram) median() int {
	left := (h.total() + 1) / 2
	for i, n := range h {
		if left -= int(n); left <= 0 {
			return i
		}
	}
	return buckets - 1
}
