package model_test

import (
	"net/http"
	"strconv"
	"time"
)

// The scenarios and rules of the first law: under the default policy, a program is
// never worse off for having Spillway.

// underDefaults gives every service the default policy, and draws calls that come at a
// steady rate, each from a caller of its own. It returns how long they take.
func (d *draw) underDefaults(dice dice, calls int, gap time.Duration, shape func(*step)) (span time.Duration) {
	d.credential, d.upload, d.gap = pick(dice, ownHeader, bearer), inMemory, gap
	d.style = style{latency: pick(dice, 2*ms, 10*ms), size: 16, status: http.StatusOK, contentType: "text/plain", statesLength: true}
	d.layOut(dice)
	for i, h := range d.hops {
		if i == 0 || d.kind.protocol != inProcess && dice.chance(0.75) {
			h.versions = []version{{text: d.spell(h, version{outbound: map[string]string{}})}}
		}
	}
	ops := pick(dice, []op{get}, []op{add}, []op{get, get, put, add})
	timeout := pick(dice, 0, 30*time.Second)
	for i := range calls {
		s := step{
			id: i + 1, op: pick(dice, ops...), user: "ann", endpoint: "items", key: strconv.Itoa(1 + dice.IntN(1000)),
			pause:   time.Duration(i) * gap,
			timeout: timeout,
		}
		shape(&s)
		d.callers = append(d.callers, []step{s})
	}
	return time.Duration(calls) * gap
}

func drawGap(dice dice) time.Duration {
	return pick(dice, ms, 10*ms, 10*ms, 50*ms, 200*ms, time.Second)
}

// outage has the whole dependency fail, once or twice, from a blip to most of the run.
func (d *draw) outage(dice dice) {
	span := d.underDefaults(dice, 60+dice.IntN(60), drawGap(dice), func(*step) {})
	t := trouble{behaviour: pick(dice, down, down, unavailable, broken, reset), share: pick(dice, 1, 1, 1, 0.5)}
	outages := time.Duration(pick(dice, 1, 1, 2))
	for range outages {
		// Half a millisecond keeps its ends apart from the calls, so that both runs see the same.
		t.from = t.until.Truncate(ms) + ms + dice.upTo(span/4/outages) + ms/2
		t.until = t.from + ms + dice.upTo(span/2/outages)
		d.troubles = append(d.troubles, t)
	}
}

// brokenEndpoint has one endpoint of the dependency fail, beside one that is well.
func (d *draw) brokenEndpoint(dice dice) {
	share := pick(dice, 0.3, 0.6, 0.9)
	span := d.underDefaults(dice, 50+dice.IntN(50), drawGap(dice), func(s *step) {
		s.bystander = !dice.chance(share)
		if !s.bystander {
			s.op, s.endpoint = get, "reports"
		}
	})
	d.troubles = []trouble{{behaviour: pick(dice, unavailable, broken), from: pick(dice, 0, span/4), until: forever, share: 1, endpoint: "reports"}}
}

// troubledCaller has one user be over the dependency's limit, or give a slow endpoint too little time.
func (d *draw) troubledCaller(dice dice) {
	share, hasty := pick(dice, 0.3, 0.6, 0.9), dice.chance(0.5)
	d.underDefaults(dice, 50+dice.IntN(50), drawGap(dice), func(s *step) {
		s.bystander = !dice.chance(share)
		if !s.bystander {
			s.user = "bob"
		}
		if hasty && (!s.bystander || dice.chance(0.3)) {
			s.op, s.endpoint = get, "reports"
		}
		if hasty && !s.bystander {
			s.timeout = 300 * ms
		}
	})
	d.troubles = []trouble{{behaviour: limiting, until: forever, share: 1, user: "bob"}}
	if hasty {
		d.troubles = []trouble{{behaviour: slow, until: forever, share: 1, length: time.Second, endpoint: "reports"}}
	}
}

// burst sends a dependency more calls at once than it has workers, but no more than it clears within 2 s.
func (d *draw) burst(dice dice) {
	quiet := pick(dice, 0, 20)
	d.underDefaults(dice, quiet+30+dice.IntN(70), pick(dice, ms/10, ms, 3*ms), func(s *step) {
		const quietGap = 100 * ms
		s.bystander = true
		s.pause += time.Duration(min(s.id, quiet)) * quietGap
	})
	d.style.workers, d.style.latency = pick(dice, 1, 2, 8), 20*ms
}

func bystanderIsServed(_ *run, c *call, report report) {
	if c.bystander && !c.decided() {
		report("%v, at %v, got %s", c.step, c.began, c.outcome())
	}
}

func (r *run) lost() (calls int) {
	for _, c := range r.calls {
		if !c.decided() {
			calls++
		}
	}
	return calls
}

// lossIsBounded allows a quarter more than the run without, and for each failure the calls of 50 ms, or two.
func lossIsBounded(r *run, report report) {
	if r.gap == 0 || r.without == nil {
		return
	}
	with, without := r.lost(), r.without.lost()
	allowed := without + without/4 + len(r.troubles)*max(int(50*ms/r.gap), 2)
	if with > allowed {
		report("%d of %d calls, one every %v, were lost, and %d without Spillway", with, len(r.calls), r.gap, without)
	}
}
