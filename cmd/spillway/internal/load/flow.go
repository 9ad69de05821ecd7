package load

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	vegeta "github.com/tsenart/vegeta/v12/lib"
)

// Flow is traffic at one rate. It is safe for concurrent use.
type Flow struct {
	attacker  *vegeta.Attacker
	sent      atomic.Int64
	exhausted atomic.Bool
	drained   chan struct{}

	mu      sync.Mutex
	samples Samples
}

// Start sends rate calls a second until Stop. If ctx ends, the calls in flight
// are abandoned too.
func (g *Generator) Start(ctx context.Context, rate float64) *Flow {
	interval := time.Duration(float64(time.Second) / rate)
	return g.start(ctx, interval, vegeta.ConstantPacer{Freq: 1, Per: interval})
}

// Once makes a single call. It reports false if ctx ended first.
func (g *Generator) Once(ctx context.Context) (Sample, bool) {
	flow := g.start(ctx, 0, once{})
	<-flow.drained
	if samples := flow.Samples(); len(samples) > 0 {
		return samples[0], true
	}
	return Sample{}, false
}

type once struct{}

func (once) Pace(_ time.Duration, hits uint64) (wait time.Duration, stop bool) { return 0, hits > 0 }
func (once) Rate(time.Duration) float64                                        { return 0 }

func (g *Generator) start(ctx context.Context, interval time.Duration, pacer vegeta.Pacer) *Flow {
	f := &Flow{drained: make(chan struct{})}
	f.attacker = vegeta.NewAttacker(vegeta.MaxWorkers(maxInFlight), vegeta.Client(&http.Client{
		Transport: &flowTransport{ctx: ctx, flow: f, generator: g},
		// A redirect would send the load somewhere that nobody aimed it.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
	next := func(call *vegeta.Target) error {
		*call = g.calls[(f.sent.Add(1)-1)%int64(len(g.calls))]
		return nil
	}
	began := time.Now()
	results := f.attacker.Attack(next, pacer, 0, "")
	forget := context.AfterFunc(ctx, func() { f.attacker.Stop() })
	go func() {
		defer close(f.drained)
		defer forget()
		for result := range results {
			if ctx.Err() != nil {
				continue // An abandoned call says nothing about the target.
			}
			due := began.Add(time.Duration(result.Seq+1) * interval)
			f.mu.Lock()
			f.samples = append(f.samples, newSample(result, due))
			f.mu.Unlock()
		}
	}()
	return f
}

// Samples returns the calls that have ended, in the order that they ended.
// The result must not be changed.
func (f *Flow) Samples() Samples {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.samples[:len(f.samples):len(f.samples)]
}

// Sent returns the number of calls begun.
func (f *Flow) Sent() int { return int(f.sent.Load()) }

// Exhausted reports whether this process ran out of sockets or ports.
func (f *Flow) Exhausted() bool { return f.exhausted.Load() }

// Stop sends no more calls, and returns at once.
func (f *Flow) Stop() { f.attacker.Stop() }

// Wait stops the flow, waits for the calls in flight, and returns every sample.
func (f *Flow) Wait() Samples {
	f.Stop()
	<-f.drained
	return f.Samples()
}

// flowTransport ties calls to their flow's context, which vegeta has no place for.
type flowTransport struct {
	ctx       context.Context
	flow      *Flow
	generator *Generator
}

func (t *flowTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(t.ctx, t.generator.timeout)
	defer cancel()
	resp, err := t.generator.transport.RoundTrip(req.WithContext(ctx))
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.flow.exhausted.Store(true)
	}
	if err != nil {
		return nil, err
	}
	// The body is part of the call, and must be read while ctx lasts.
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: resp.StatusCode, Header: resp.Header, Body: http.NoBody}, nil
}
