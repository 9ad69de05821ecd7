package shed

import (
	"sync/atomic"
	"time"
)

const (
	// noise is the delay that says nothing about a queue.
	noise = 4 * time.Millisecond
	// firstCalls are averaged for a class's first usual latency. They are few,
	// since in a cold start under overload only the first calls meet no queue.
	firstCalls = 4
	// memory is how slowly the usual latency follows the recent one. A young
	// class learns sooner.
	memory = 10 * time.Second
	// worthRefusing is the handler time below which a refusal saves no CPU.
	worthRefusing = 200 * time.Microsecond
)

// A Class is the state of one route. The zero value is ready for use.
//
// Its averages only choose which calls to watch and which to gate; they never
// cause a refusal. An update lost to a concurrent one does no harm.
type Class struct {
	stripe  atomic.Uint32
	episode atomic.Uint32
	seen    atomic.Int32
	// weight rises with calls that are worth refusing and falls with the others.
	weight        atomic.Int32
	usual, recent atomic.Int64
	born, learned atomic.Int64
	// troubledUntil is a little after the last call that failed late.
	troubledUntil atomic.Int64
}

// lateAfter is the latency beyond which a call may have stood in a queue.
func lateAfter(usual time.Duration) time.Duration { return usual + usual/2 + noise }

func (c *Class) delayed() bool {
	return time.Duration(c.recent.Load()) > lateAfter(time.Duration(c.usual.Load()))
}

// joins reports whether the class is part of the episode. One that the queue
// never touched stays out, since the server has room for its calls.
func (c *Class) joins(episode uint32, draining bool) bool {
	if c.episode.Load() == episode {
		return true
	}
	threshold := lateAfter(time.Duration(c.usual.Load()))
	if !draining {
		// With the queue gone, a slow spell is more likely to be chance.
		threshold *= 3
	}
	if time.Duration(c.recent.Load()) <= threshold {
		return false
	}
	c.episode.Store(episode)
	return true
}

func (c *Class) costly() bool { return c.weight.Load() >= 8 }

// weigh counts calls and not time, so that a cheap handler which is preempted
// now and then stays cheap.
func (c *Class) weigh(handler time.Duration) {
	switch w := c.weight.Load(); {
	case handler >= worthRefusing && w < 64:
		c.weight.Store(w + 4)
	case handler < worthRefusing && w > 0:
		c.weight.Store(w - 1)
	}
}

// learn takes in a call and returns the usual latency, which stands still
// while frozen so that a long overload does not become the norm.
func (c *Class) learn(now, latency time.Duration, frozen bool) time.Duration {
	usual, recent := time.Duration(c.usual.Load()), time.Duration(c.recent.Load())
	if c.seen.Load() < firstCalls {
		usual += (latency - usual) / time.Duration(c.seen.Add(1))
		c.usual.Store(int64(usual))
		c.recent.Store(int64(usual))
		c.learned.Store(int64(now))
		c.born.Store(int64(now))
		return usual
	}
	// Skipping the write keeps the fastest routes' cache line shared.
	if max(latency, recent) > worthRefusing {
		recent += (min(latency, 8*(usual+noise)) - recent) / 16
		c.recent.Store(int64(recent))
	}
	if elapsed := now - time.Duration(c.learned.Load()); elapsed >= tick {
		c.learned.Store(int64(now))
		if !frozen {
			age := now - time.Duration(c.born.Load())
			step := float64(min(elapsed, time.Second)) / float64(min(max(age, memory/4), memory))
			if recent < usual/2 {
				// The first calls may have been slow, and would hide a queue.
				step = min(8*step, 1)
			}
			usual += time.Duration(step * float64(min(recent, 3*usual+noise)-usual))
			c.usual.Store(int64(usual))
		}
	}
	return usual
}
