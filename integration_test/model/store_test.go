package model_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// store is the dependency. It keeps the version of each key, and a record of all that arrives.
type store struct {
	run *run
	// workers has a place for each call that is worked on, if there is a bound.
	workers chan struct{}

	mu       sync.Mutex
	versions map[string]int
	writes   int
	arrivals []*arrival
	// attempts counts the arrivals of each call.
	attempts map[int]int
	// serving counts the handlers that run, and busiest is the most that it has been.
	serving, busiest int
	// entered counts the calls that reached a handler, whole or not.
	entered int
}

// arrival is one attempt, as the dependency saw it.
type arrival struct {
	request
	at      time.Duration
	address string
	// met is the behaviour that it met, if any.
	met string
	// verdict is the status that its work came to, or 0 if none was done.
	verdict int
	// write is its place among the writes that were applied, or 0.
	write int
	// deadline is that of its context when it came, and lastDeadline when it left.
	deadline, lastDeadline time.Time
	// overran says that its context outlived its own deadline.
	overran bool
}

func (s *store) version(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions[key]
}

// enter counts a handler from before it reads its request, until leave is called.
func (s *store) enter() (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entered++
	s.serving++
	s.busiest = max(s.busiest, s.serving)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.serving--
	}
}

// serve is the store's handler. w is a wire.
func (s *store) serve(ctx context.Context, req request, w responder) error {
	a := &arrival{request: req, at: s.run.now(), address: addressOf(ctx)}
	a.deadline, _ = ctx.Deadline()
	s.mu.Lock()
	s.arrivals = append(s.arrivals, a)
	s.attempts[req.id]++
	attempt := s.attempts[req.id]
	s.mu.Unlock()

	x := &exchange{arrival: a, ctx: ctx, wire: w.(wire), store: s, style: s.run.style}
	if cap(s.workers) > 0 && (x.style.pooled == "" || x.style.pooled == req.endpoint) {
		s.workers <- struct{}{}
		defer func() { <-s.workers }()
	}
	t := s.run.troubleFor(a, attempt)
	switch {
	case req.garbled:
		x.fail(http.StatusBadRequest)
	case t != nil:
		a.met, x.length = t.words, t.length
		t.serve(x)
	default:
		x.answerAfter(x.style.latency)
	}
	a.lastDeadline, _ = ctx.Deadline()
	a.overran = !a.deadline.IsZero() && time.Now().After(a.deadline) && ctx.Err() == nil
	return nil
}

// exchange is an arrival while it is served. Behaviours are made of its methods.
type exchange struct {
	*arrival
	ctx   context.Context
	wire  wire
	store *store
	style style
	// length is how long the behaviour takes, if it takes time.
	length time.Duration
}

// noticing is how long a handler takes to return once its context ends. It lets a caller
// with the same deadline see its own first, as one on another machine does.
const noticing = ms

// wait reports whether the work should go on after d.
func (x *exchange) wait(d time.Duration) bool {
	if x.style.deaf {
		time.Sleep(d)
		return true
	}
	if sleep(x.ctx, d) {
		return true
	}
	time.Sleep(noticing)
	return false
}

// work does what was asked, and returns the body of the answer if it succeeded.
func (x *exchange) work() []byte {
	s := x.store
	s.mu.Lock()
	defer s.mu.Unlock()
	version, exists := s.versions[x.key]
	switch {
	case x.op == putIf && x.version != version, x.op == create && exists:
		x.verdict = http.StatusPreconditionFailed
		return nil
	case x.op == remove && !exists:
		x.verdict = http.StatusNotFound
		return nil
	case !x.op.reads():
		s.writes++
		x.write = s.writes
		s.versions[x.key] = s.writes
		if x.op == remove {
			delete(s.versions, x.key)
		}
	}
	x.verdict = x.style.status
	return answer{to: x.id, op: x.op, user: x.user, key: x.key, writes: s.writes, size: x.style.size}.encode()
}

// answerAfter does the work halfway through d, so that there is time for an answer to grow old.
func (x *exchange) answerAfter(d time.Duration) {
	if !x.wait(d / 2) {
		return
	}
	body := x.work()
	if x.wait(d/2) && x.begin(body) && x.wire.write(body) == nil {
		x.end()
	}
}

// begin sends the status that the work came to, and reports whether a body is to follow.
func (x *exchange) begin(body []byte) bool {
	if body == nil {
		x.fail(x.verdict)
		return false
	}
	header := http.Header{"Content-Type": {x.style.contentType}}
	if x.style.cacheControl != "" {
		header.Set("Cache-Control", x.style.cacheControl)
	}
	if x.style.setsCookie {
		header.Set("Set-Cookie", "session="+strconv.Itoa(x.id))
	}
	if x.style.statesLength && !x.style.trailer {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	x.wire.begin(x.verdict, header)
	return true
}

func (x *exchange) end() { x.wire.end(when(x.style.trailer, trailerValue)) }

func (x *exchange) fail(status int) {
	x.wire.begin(status, http.Header{})
	x.wire.end("")
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d == 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
