package model_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	ms = time.Millisecond
	// forever outlasts the calls of any draw.
	forever = 1000 * time.Hour
)

// draw is all that a seed decides. Both runs share it, and neither changes it.
type draw struct {
	seed     uint64
	scenario string
	kind     *kind
	// hops begins with the callers' service and ends with the dependency. One between is a gateway.
	hops []*hop
	// reverseProxy makes an HTTP gateway an httputil.ReverseProxy, and not a handler that makes a call.
	reverseProxy bool
	shadow       bool
	credential   credential
	upload       upload
	style        style
	layout
	troubles []trouble
	// callers run side by side. Each makes its calls one after another.
	callers [][]step
	// gap is the time between calls, if they come at a steady rate under the default policy.
	gap time.Duration
}

// step is one call that a caller will make.
type step struct {
	request
	pause time.Duration
	// timeout and cancelAfter are 0 for none.
	timeout, cancelAfter time.Duration
	// abandons closes the answer after its first part.
	abandons bool
	// bystander says that no trouble of the draw is this call's.
	bystander bool
}

// credential is how a request names its user.
type credential string

const (
	ownHeader  credential = "X-User"
	bearer     credential = "Authorization"
	cookie     credential = "Cookie"
	addedBelow credential = "a header that is added below Spillway"
)

// upload is what kind of reader an HTTP request's body is.
type upload string

const (
	inMemory upload = "in memory"
	readOnce upload = "slow, and can be read once"
	rewound  upload = "slow, and GetBody rewinds the one reader"
)

// style is how the dependency answers while it is well.
type style struct {
	latency      time.Duration
	size         int
	status       int
	cacheControl string
	contentType  string
	setsCookie   bool
	trailer      bool
	statesLength bool
	// deaf goes on with work that nobody waits for.
	deaf bool
	// endsQuietly returns no error from a stream whose context has ended.
	endsQuietly bool
	// workers, if above 0, is how many calls it works on at once. The others wait.
	workers int
	// pooled, if set, is the only endpoint that needs a worker.
	pooled string
}

// dice draws from a seed.
type dice struct{ *rand.Rand }

func (d dice) chance(p float64) bool { return d.Float64() < p }

// upTo returns whole milliseconds, so that events often fall on one instant and race.
func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(limit/ms)+1)) * ms
}

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

func newDraw(seed uint64) *draw {
	dice := dice{rand.New(rand.NewPCG(seed, 0))}
	d := &draw{seed: seed, kind: pick(dice, kinds...)}
	d.reverseProxy = dice.chance(0.5)
	d.drawLayout()
	scenario := scenarios[0]
	if seed%lawEvery == 0 {
		scenario = pick(dice, scenarios[1:]...)
	}
	d.scenario = scenario.name
	scenario.draw(d, dice)
	return d
}

// lawEvery is how many seeds there are to one that draws a later scenario. Those have many calls.
const lawEvery = 10

var scenarios = []struct {
	name string
	draw func(*draw, dice)
}{
	{"a mix of policies and troubles", (*draw).mix},
	{"the law: an outage", (*draw).outage},
	{"the law: an outage", (*draw).outage},
	{"the law: one broken endpoint", (*draw).brokenEndpoint},
	{"the law: one caller's trouble", (*draw).troubledCaller},
	{"the law: a burst with room", (*draw).burst},
	{"the law: a flood", (*draw).flood},
	{"the law: a slowdown with room", (*draw).slowdown},
	{"one bad replica", (*draw).badReplica},
	{"a lost place", (*draw).lostPlace},
}

// mix draws a few callers, under any policies and any troubles.
func (d *draw) mix(dice dice) {
	d.shadow = dice.chance(0.08)
	d.credential = pick(dice, ownHeader, ownHeader, ownHeader, bearer, cookie, addedBelow)
	d.upload = pick(dice, inMemory, inMemory, readOnce, rewound)
	d.style = style{
		latency:      pick(dice, 0, ms, 4*ms, 10*ms),
		size:         pick(dice, 16, 16, 16, 16, 600, 600, 9000, 70_000),
		status:       pick(dice, 200, 200, 200, 200, 201, 206),
		cacheControl: pick(dice, "", "", "", "", "public, max-age=60", "public", "private", "no-store", "no-cache"),
		contentType:  pick(dice, "text/plain", "text/plain", "text/plain", "text/event-stream"),
		setsCookie:   dice.chance(0.12),
		trailer:      dice.chance(0.2),
		statesLength: dice.chance(0.4),
		deaf:         dice.chance(0.25),
		endsQuietly:  dice.chance(0.5),
	}
	span := pick(dice, 40*ms, 200*ms, 200*ms, 2*time.Second)
	d.drawHops(dice, span)
	for range pick(dice, 0, 1, 1, 1, 2, 2, 3) {
		d.troubles = append(d.troubles, drawTrouble(dice, span))
	}
	d.confineTroubles()
	if dice.chance(0.1) {
		d.crowd(dice)
	} else {
		d.drawCallers(dice, span)
	}
}

// crowd has one user's callers read and write at once, under a policy that shares
// answers. Chance alone seldom brings all that together.
func (d *draw) crowd(dice dice) {
	client := d.hops[0]
	v := version{outbound: map[string]string{"collapse": "on", "fallback": "{stale: 1m}"}}
	v.text = d.spell(client, v)
	client.versions = []version{v}
	d.credential, d.style.latency, d.style.setsCookie = ownHeader, 4*ms, dice.chance(0.3)
	d.troubles = append(d.troubles, trouble{behaviour: slow, until: forever, share: 0.3, length: 30 * ms})
	const callers, callsEach = 3, 6
	d.callers = make([][]step, callers)
	for id := range callers * callsEach {
		s := step{id: id + 1, op: get, user: "ann", endpoint: "items", key: "1", pause: dice.upTo(3 * ms), timeout: time.Second}
		if dice.chance(0.3) {
			s.op, s.key = add, "2"
		}
		d.callers[id/callsEach] = append(d.callers[id/callsEach], s)
	}
}

func (d *draw) drawCallers(dice dice, span time.Duration) {
	mix := pick(dice,
		[]op{get, search, put, putIf, create, remove, add},
		[]op{get, get, get, search, put, add},
		[]op{get, search},
		[]op{put, put, remove, get},
		[]op{putIf, create, remove},
	)
	users := pick(dice, []string{"ann"}, []string{"ann", "bob"})
	keys := pick(dice, []string{"1"}, []string{"1", "2"})
	timeouts := pick(dice, []time.Duration{5 * time.Second}, []time.Duration{0}, []time.Duration{100 * ms},
		[]time.Duration{0, ms, 8 * ms, 100 * ms, 400 * ms, 5 * time.Second})
	fickle := dice.chance(0.25)
	id := 0
	for range 1 + dice.IntN(4) {
		user := pick(dice, users...)
		steps := make([]step, 1+dice.IntN(6))
		for i := range steps {
			id++
			s := step{
				id: id, op: pick(dice, mix...), user: user, endpoint: "items", key: pick(dice, keys...),
				pause:   pick(dice, 0, dice.upTo(5*ms), dice.upTo(span/2)),
				timeout: pick(dice, timeouts...),
			}
			if s.op.hasBody() {
				s.size = pick(dice, 8, 8, 8, 8, 8, 300, 300, 300, 5000, 70_000)
			}
			if fickle && dice.chance(0.3) {
				s.cancelAfter = ms + dice.upTo(40*ms)
			}
			s.abandons = fickle && dice.chance(0.15)
			steps[i] = s
		}
		d.callers = append(d.callers, steps)
	}
}

func (d *draw) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "This is %s. Calls are by %s. Users are named by %s.\n", d.scenario, d.kind.name, d.credential)
	if d.kind.protocol == overHTTP {
		fmt.Fprintf(&b, "A request's body is %s.\n", d.upload)
		if d.reverseProxy && len(d.hops) > 2 {
			b.WriteString("The gateway is a ReverseProxy.\n")
		}
	}
	for _, h := range d.hops {
		b.WriteString(h.String())
	}
	fmt.Fprintf(&b, "The dependency is at %v, and answers %v.\n", d.addresses(), d.style)
	for _, t := range d.troubles {
		fmt.Fprintf(&b, "%v.\n", t)
	}
	return b.String()
}

func (s style) String() string {
	return fmt.Sprintf("%d with %d bytes of %s after %v", s.status, s.size, s.contentType, s.latency) +
		when(s.cacheControl != "", ", as "+s.cacheControl) + when(s.setsCookie, ", with a cookie") +
		when(s.trailer, ", with a trailer") + when(s.statesLength, ", with its length") +
		when(s.workers > 0, fmt.Sprintf(", %d at a time", s.workers)) + when(s.pooled != "", " on "+s.pooled) +
		when(s.deaf, ", and works on when its caller has gone") + when(s.endsQuietly, ", and ends a cancelled stream with no error")
}

func (s step) String() string {
	return s.request.String() + when(s.timeout > 0, " within "+s.timeout.String()) +
		when(s.cancelAfter > 0, ", cancelled after "+s.cancelAfter.String()) + when(s.abandons, ", read in part")
}

func when(holds bool, words string) string {
	if holds {
		return words
	}
	return ""
}
