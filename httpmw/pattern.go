package httpmw

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/internal/match/endpoint"
)

// A MiddlewareOption changes what Middleware does.
type MiddlewareOption func(*handler)

// WithRoute names the route of a request that matches no rule, with a pattern such
// as "/users/{id}". Each name has its own limits and counts, and shows in
// telemetry, so it must not be the path itself. For a request that it returns ""
// for, Middleware does as it would without it.
func WithRoute(name func(*http.Request) string) MiddlewareOption {
	return func(h *handler) { h.patterns.given = name }
}

// learnedVerbs are those whose patterns are remembered.
var learnedVerbs = [...]string{
	http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch, http.MethodHead, http.MethodOptions,
}

// patterns finds the router's own name for a request, before the router has seen it.
type patterns struct {
	given func(*http.Request) string
	mux   *http.ServeMux

	// A router sets Request.Pattern only as it serves a request, so that is
	// remembered for the next request to the same endpoint. began is nil until one has.
	began   atomic.Pointer[time.Time]
	learner endpoint.Learner[learnedPattern]
	trees   [len(learnedVerbs)]endpoint.Tree[learnedPattern]
}

type learnedPattern struct {
	text atomic.Pointer[string]
	// mixed is set if the router tells apart what was learned as one endpoint.
	mixed atomic.Bool
}

func (p *patterns) of(m adapter.Message) string {
	r := m.(message).Request
	if p.given != nil {
		if name := p.given(r); name != "" {
			return name
		}
	}
	if r.Method == http.MethodConnect { // its "pattern" can be a raw path
		return ""
	}
	if p.mux != nil {
		_, pattern := p.mux.Handler(r)
		return pattern
	}
	if learned := p.find(r); learned != nil && !learned.mixed.Load() {
		if text := learned.text.Load(); text != nil {
			return *text
		}
	}
	return r.Pattern
}

func (p *patterns) find(r *http.Request) *learnedPattern {
	began, verb := p.began.Load(), slices.Index(learnedVerbs[:], r.Method)
	if began == nil || verb < 0 {
		return nil
	}
	return p.learner.Find(&p.trees[verb], r.URL.Path, time.Since(*began))
}

// learn takes a request as it came, and the pattern that the router then gave it.
func (p *patterns) learn(r *http.Request, pattern string) {
	if p.mux != nil || pattern == r.Pattern || pattern == "" {
		return
	}
	if p.began.Load() == nil {
		p.began.CompareAndSwap(nil, new(time.Now()))
	}
	learned := p.find(r)
	if learned == nil {
		return
	}
	if text := learned.text.Load(); text == nil {
		learned.text.Store(new(pattern))
	} else if *text != pattern {
		learned.mixed.Store(true)
	}
}
