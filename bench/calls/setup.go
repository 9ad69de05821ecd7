package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/fallback"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/otelx"
	"github.com/spillway/spillway/policy"
)

// A scenario is what becomes of the call.
type scenario string

const (
	passes scenario = "passes"
	// untimed has no timeout, so no contender makes a context.
	untimed scenario = "passes, no new deadline"
	refused scenario = "refused"
	// retried fails once, and is tried again with no wait.
	retried scenario = "retried"
	// hedged is answered before its hedge is due.
	hedged scenario = "hedge armed"
	// fallsBack is refused, and gets a default.
	fallsBack scenario = "falls back"
)

var (
	clientScenarios = []scenario{passes, untimed, refused, retried, hedged, fallsBack}
	serverScenarios = []scenario{passes, untimed, refused}
)

func (s scenario) limited() bool { return s == refused || s == fallsBack }

// expect stops the run if a call did not go as its scenario says, so that no
// row can time the wrong path.
func (s scenario) expect(failed bool) {
	if failed != (s == refused) {
		log.Fatalf("a call that %s: failed = %v", s, failed)
	}
}

// A watcher is what observes our engine.
type watcher string

const (
	unwatched watcher = ""
	unsampled watcher = "OTel, unsampled"
	sampled   watcher = "OTel, sampled"
	withPage  watcher = "status page"
)

const (
	callTimeout = time.Second
	roomFor     = 1000
	plenty      = 1_000_000_000
)

// settings are the five mechanisms, or a server's three, as a policy.
func settings(direction policy.Direction, s scenario) policy.Rule {
	rule := policy.Rule{
		Name: "bench", Timeout: callTimeout, Bulkhead: &policy.Bulkhead{Max: roomFor},
		Limits: []policy.Limit{{Rate: policy.Rate{Count: plenty, Per: time.Second}}},
	}
	if direction == policy.Outbound {
		rule.Idempotent = policy.On
	}
	if s.limited() {
		rule.Limits[0].Rate = policy.Rate{Count: 1, Per: time.Hour}
	}
	switch s {
	case untimed:
		rule.Timeout = policy.Off
	case retried:
		rule.Retry = &policy.Retry{Backoff: policy.Off, Budget: policy.Off}
		rule.Breaker = &policy.Breaker{FailureRatio: 0.99, ConsecutiveFailures: plenty}
	case hedged:
		rule.Hedge = &policy.Hedge{After: policy.Delay{Fixed: callTimeout / 2}}
	case fallsBack:
		rule.Fallback = &policy.Fallback{Static: &policy.Static{Body: "{}"}}
	}
	return rule
}

func newEngine(done *cleanup, direction policy.Direction, w watcher, rules ...policy.Rule) *policy.Engine {
	var cfg policy.Config
	if direction == policy.Inbound {
		cfg.Inbound.Rules = rules
	} else {
		cfg.Outbound.Rules = rules
	}
	var opts []policy.Option
	if w == unsampled || w == sampled {
		sampler := sdktrace.NeverSample()
		if w == sampled {
			sampler = sdktrace.AlwaysSample()
		}
		tracing := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSyncer(tracetest.NewNoopExporter()))
		metering := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
		opts = append(opts, policy.WithObserver(otelx.Observer(otelx.WithTracerProvider(tracing), otelx.WithMeterProvider(metering))))
	}
	engine, err := policy.New(cfg, opts...)
	check(err)
	done.add(func() { check(engine.Close()) })
	if w == withPage {
		done.add(httptest.NewServer(admin.Handler(engine)).Close)
	}
	return engine
}

// failsafePolicies are the same mechanisms in failsafe-go, in our order.
func failsafePolicies[R any](direction policy.Direction, s scenario, retry retrypolicy.Builder[R], standIn R) []failsafe.Policy[R] {
	var policies []failsafe.Policy[R]
	if s == fallsBack {
		policies = append(policies, fallback.NewWithResult(standIn))
	}
	if s != untimed {
		policies = append(policies, timeout.New[R](callTimeout))
	}
	if direction == policy.Outbound {
		policies = append(policies, retry.WithMaxAttempts(3).AbortOnErrors(ratelimiter.ErrExceeded).Build())
		if s == hedged {
			policies = append(policies, hedgepolicy.NewWithDelay[R](callTimeout/2))
		}
		policies = append(policies, circuitbreaker.NewBuilder[R]().
			HandleIf(func(_ R, err error) bool { return err != nil && !errors.Is(err, ratelimiter.ErrExceeded) }).
			WithFailureRateThreshold(0.99, 20, 10*time.Second).Build())
	}
	limiter := ratelimiter.NewBursty[R](plenty, time.Second)
	if s.limited() {
		limiter = ratelimiter.NewBursty[R](1, time.Hour)
	}
	return append(policies, limiter, bulkhead.New[R](roomFor))
}

// glue is what a careful team wires up by hand, for one method.
type glue struct {
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	limiter *rate.Limiter
	room    *semaphore.Weighted
}

var errGlueRefused = errors.New("refused")

func newGlue(direction policy.Direction, s scenario) *glue {
	g := &glue{limiter: rate.NewLimiter(plenty, plenty), room: semaphore.NewWeighted(roomFor)}
	if s.limited() {
		g.limiter = rate.NewLimiter(rate.Every(time.Hour), 1)
	}
	if direction == policy.Outbound {
		g.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
			Interval: 10 * time.Second, BucketPeriod: time.Second,
			ReadyToTrip: func(c gobreaker.Counts) bool { return c.TotalFailures > 20 && c.TotalSuccesses < c.TotalFailures/100 },
			IsExcluded:  func(err error) bool { return errors.Is(err, errGlueRefused) },
		})
	}
	return g
}

// guard runs call inside the breaker, the limiter and the semaphore.
func (g *glue) guard(call func() error) (err error) {
	if g.breaker != nil {
		done, open := g.breaker.Allow()
		if open != nil {
			return errGlueRefused
		}
		defer func() { done(err) }()
	}
	if !g.limiter.Allow() || !g.room.TryAcquire(1) {
		return errGlueRefused
	}
	defer g.room.Release(1)
	return call()
}

func (s scenario) deadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if s == untimed {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, callTimeout)
}

// callee does with its context what a real transport does. In a row with no new
// deadline it does nothing, which leaves only the contender's own work.
type callee struct {
	scenario scenario
	calls    int
}

func (c *callee) fails(ctx context.Context) bool {
	if c.scenario != untimed {
		ctx.Done()
		_, cancel := context.WithCancel(ctx)
		cancel()
	}
	c.calls++
	return c.scenario == retried && c.calls%2 == 1
}

// caller makes one call, and reports whether it failed. Each goroutine has its
// own, with its own callee.
type caller func(ctx context.Context) (failed bool)

// contend gives each goroutine a cancellable parent, and spends the one token
// of a limited scenario.
func contend(name string, s scenario, prepare func(*cleanup) func(*callee) caller) contender {
	return contender{name, func(done *cleanup) func() func() {
		perGoroutine := prepare(done)
		return func() func() {
			ctx, cancel := context.WithCancel(context.Background())
			done.add(cancel)
			call := perGoroutine(&callee{scenario: s})
			call(ctx)
			return func() { s.expect(call(ctx)) }
		}
	}}
}

// rowsFor returns an interface's rows: each scenario beside the peers, then
// what watching adds to a call that passes or is refused.
func rowsFor(name string, scenarios []scenario, ours func(scenario, watcher) contender, peers func(scenario) []contender) (rows []row) {
	for _, s := range scenarios {
		rows = append(rows, row{fmt.Sprintf("%s: %s", name, s), append([]contender{ours(s, unwatched)}, peers(s)...)})
	}
	for _, s := range []scenario{passes, refused} {
		for _, w := range []watcher{unsampled, sampled, withPage} {
			if w == withPage && s == refused {
				continue
			}
			off := ours(s, unwatched)
			off.name = "unwatched"
			rows = append(rows, row{fmt.Sprintf("%s: %s; %s", name, s, w), []contender{ours(s, w), off}})
		}
	}
	return rows
}
