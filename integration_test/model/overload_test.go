package model_test

import (
	"math"
	"time"
)

// The scenarios and rules of the first law that concern concurrency limits.

// flood sends one endpoint several times what its workers can do, beside another that has room.
func (d *draw) flood(dice dice) {
	const latency, quietCalls, quietGap = 20 * ms, 24, 50 * ms
	workers, times := pick(dice, 1, 2), pick(dice, 2, 4)
	gap := latency / time.Duration(workers*times)
	d.underDefaults(dice, quietCalls+int(1500*ms/gap), gap, func(s *step) {
		s.pause += time.Duration(min(s.id, quietCalls)) * quietGap
		// Functions that name one target are taken to share one pool.
		s.bystander = d.kind.protocol != inProcess && dice.chance(0.1)
		if s.op = get; !s.bystander {
			s.endpoint, s.timeout = "reports", 300*ms
		}
	})
	d.style.workers, d.style.pooled, d.style.latency = workers, "reports", latency
}

// slowdown makes a dependency that has room five times slower.
func (d *draw) slowdown(dice dice) {
	span := d.underDefaults(dice, 100+dice.IntN(100), pick(dice, ms, 3*ms, 10*ms), func(s *step) { s.bystander = true })
	d.style.latency = pick(dice, 10*ms, 50*ms)
	d.troubles = []trouble{{behaviour: slow, from: span / 3, until: forever, share: 1, length: 5 * d.style.latency}}
}

// floodCostsNoGoodput allows the tenth of it that a search for the limit may take. It leaves
// out the calls that were served only in the time which each hop keeps in reserve.
func floodCostsNoGoodput(r *run, report report) {
	if r.style.pooled == "" || r.without == nil {
		return
	}
	const passedOn = 0.9
	with, without, usable := len(r.calls)-r.lost(), 0, math.Pow(passedOn, float64(len(r.hops)-1))
	for _, c := range r.without.calls {
		if c.decided() && (c.timeout == 0 || (c.returned-c.began).Seconds() <= usable*c.timeout.Seconds()) {
			without++
		}
	}
	if with < without-without/10 {
		report("%d calls were served, and %d without Spillway", with, without)
	}
}
