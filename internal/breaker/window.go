package breaker

import "time"

// Counts are the calls that ended in some stretch of time.
type Counts struct{ Calls, Failures, Slow int }

func (c *Counts) add(failed, slow bool) {
	c.Calls++
	if failed {
		c.Failures++
	}
	if slow {
		c.Slow++
	}
}

// exceeds names the condition that the counts meet, if any.
func (c *Counts) exceeds(s *Settings) string {
	switch {
	case c.Failures == 0 && c.Slow == 0:
		return ""
	case s.FailureCount > 0 && c.Failures >= s.FailureCount:
		return "failure_count"
	case c.Calls < s.MinCalls:
		return ""
	case s.FailureRatio > 0 && float64(c.Failures)/float64(c.Calls) >= s.FailureRatio:
		return "failure_ratio"
	case s.SlowRatio > 0 && float64(c.Slow)/float64(c.Calls) >= s.SlowRatio:
		return "slow_ratio"
	}
	return ""
}

const buckets = 10

// window slides in tenths. A call counts when it ends, so that a timeout
// longer than the window is still seen.
type window struct {
	buckets [buckets]Counts
	total   Counts
	head    int
	headEnd time.Duration
}

func (w *window) add(length, now time.Duration, failed, slow bool) *Counts {
	step := max(length/buckets, 1)
	if now >= w.headEnd+length {
		*w = window{headEnd: now + step}
	}
	w.headEnd = min(w.headEnd, now+2*step) // a reload may have shortened the window
	for ; now >= w.headEnd; w.headEnd += step {
		w.head = (w.head + 1) % buckets
		old := &w.buckets[w.head]
		w.total = Counts{w.total.Calls - old.Calls, w.total.Failures - old.Failures, w.total.Slow - old.Slow}
		*old = Counts{}
	}
	w.buckets[w.head].add(failed, slow)
	w.total.add(failed, slow)
	return &w.total
}
