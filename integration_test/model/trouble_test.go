package model_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/testserver/memnet"
)

// behaviour is one way for a dependency to go wrong. It either serves calls, or acts on the network.
type behaviour struct {
	words      string
	serve      func(*exchange)
	begin, end func(n *memnet.Network, addr string)
	// cuts says that serve resets the connection.
	cuts bool
}

var (
	unavailable = failing(http.StatusServiceUnavailable)
	broken      = failing(http.StatusInternalServerError)
	down        = &behaviour{words: "is down", begin: (*memnet.Network).Down, end: (*memnet.Network).Up}
	reset       = &behaviour{words: "has its connections reset", begin: (*memnet.Network).Cut}
	slow        = &behaviour{words: "is slow", serve: func(x *exchange) { x.answerAfter(x.length) }}
	limiting    = &behaviour{words: "answers 429 with a time to come back", serve: func(x *exchange) {
		x.wire.begin(http.StatusTooManyRequests, http.Header{"Retry-After": {"1"}})
		x.wire.end("")
	}}
)

var behaviours = []*behaviour{
	unavailable, unavailable, broken, down, down, reset, slow, limiting,
	{words: "has its connections go silent", begin: (*memnet.Network).Silence, end: (*memnet.Network).Cut},
	losingReply(http.StatusBadGateway),
	losingReply(http.StatusServiceUnavailable),
	losingReply(http.StatusGatewayTimeout),
	{words: "resets the connection", cuts: true, serve: func(x *exchange) { x.wire.cut() }},
	{words: "does the work and resets the connection", cuts: true, serve: func(x *exchange) {
		x.work()
		x.wire.cut()
	}},
	{words: "is slow, then fails", serve: func(x *exchange) {
		if x.wait(x.length) {
			x.fail(http.StatusServiceUnavailable)
		}
	}},
	{words: "stalls halfway through its answer", serve: func(x *exchange) {
		body := x.work()
		half := len(body) / 2
		if x.begin(body) && x.wire.write(body[:half]) == nil && x.wait(x.length) && x.wire.write(body[half:]) == nil {
			x.end()
		}
	}},
	{words: "resets the connection halfway through its answer", cuts: true, serve: func(x *exchange) {
		body := x.work()
		if x.begin(body) && x.wire.write(body[:len(body)/2]) == nil && x.wait(ms) {
			x.wire.cut()
		}
	}},
}

func failing(status int) *behaviour {
	return &behaviour{words: fmt.Sprint("answers ", status), serve: func(x *exchange) {
		if x.wait(x.style.latency) {
			x.fail(status)
		}
	}}
}

func losingReply(status int) *behaviour {
	return &behaviour{words: fmt.Sprint("does the work and answers ", status), serve: func(x *exchange) {
		x.work()
		x.fail(status)
	}}
}

// trouble is a behaviour for a time, and for a share of the attempts.
type trouble struct {
	*behaviour
	from, until time.Duration
	share       float64
	length      time.Duration
	// endpoint and user, if set, confine it to their calls.
	endpoint, user string
	// address, if set, confines it to one replica or place.
	address string
}

func drawTrouble(dice dice, span time.Duration) trouble {
	t := trouble{
		behaviour: pick(dice, behaviours...),
		from:      pick(dice, 0, dice.upTo(span/4), dice.upTo(span)),
		share:     pick(dice, 0.2, 0.5, 1),
		length:    pick(dice, 20*ms, 40*ms, 150*ms, 600*ms, 45*time.Second),
	}
	t.until = t.from + ms + dice.upTo(span)
	if t.serve != nil && dice.chance(0.4) {
		t.until = forever
	}
	return t
}

// troubleFor returns the trouble that an attempt meets, if any. Its luck comes from the
// seed, so that a call's first attempt has the same in both runs.
func (r *run) troubleFor(a *arrival, attempt int) *trouble {
	if r.mended.Load() {
		return nil
	}
	luck := rand.New(rand.NewPCG(r.seed, uint64(a.id)<<32|uint64(attempt)))
	for i, t := range r.troubles {
		if t.serve != nil && luck.Float64() < t.share && t.from <= a.at && a.at < t.until && t.concerns(a.request) && slices.Contains(r.struck(t), a.address) {
			return &r.troubles[i]
		}
	}
	return nil
}

func (t trouble) concerns(req request) bool {
	return (t.endpoint == "" || t.endpoint == req.endpoint) && (t.user == "" || t.user == req.user)
}

func (t trouble) String() string {
	words := fmt.Sprintf("From %v%s it %s", t.from, when(t.until != forever, " to "+t.until.String()), t.words)
	words += when(t.endpoint != "", ", on "+t.endpoint) + when(t.user != "", ", to "+t.user) + when(t.address != "", ", at "+t.address)
	return words + when(t.serve != nil, fmt.Sprintf(", for %.0f%% of attempts (a wait is %v)", 100*t.share, t.length))
}
