// Package story is the part of the two demos that has nothing to do with their
// transports: the plot, a pretend catalog and the narration.
package story

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/examples/internal/tracing"
	"github.com/spillway/spillway/policy"
)

// Demo is a client and a server on one transport.
type Demo struct {
	// Policy is the policy file for both ends.
	Policy []byte
	// Start serves the catalog, and returns a client of it and what stops both.
	Start func(Stage) (client Client, stop func(), err error)
}

// Stage is what a demo builds its two ends from.
type Stage struct {
	Engine   *policy.Engine
	Listener net.Listener
	Catalog  *Catalog
	Tracing  tracing.Service
}

// Client asks for a product. It returns the status that the server answered
// with, or an error if there was no answer.
type Client func(ctx context.Context, product string) (status string, err error)

// Main plays the story on standard output, and exits with status 1 if it fails.
func Main(demo Demo) {
	if err := Play(context.Background(), os.Stdout, demo); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Play plays the story, and tells out what the policy did.
func Play(ctx context.Context, out io.Writer, demo Demo) error {
	cfg, err := policy.ParseFile("spillway.yaml", demo.Policy)
	if err != nil {
		return err
	}
	// The story fits in one batch, sent by Stop, which can report a failure.
	traces, err := tracing.Start(ctx, cfg.Service,
		sdktrace.WithBatchTimeout(time.Hour), sdktrace.WithMaxQueueSize(4096), sdktrace.WithMaxExportBatchSize(4096))
	if err != nil {
		return err
	}
	if err := errors.Join(perform(ctx, out, demo, cfg, traces), traces.Stop()); err != nil {
		return err
	}
	if traces.Endpoint == "" {
		fmt.Fprintf(out, "\nTo see each reject and trip in its call's trace, start Jaeger and set %s.\n", tracing.EndpointVariable)
	} else {
		fmt.Fprintf(out, "\nThe traces went to %s. In Jaeger, pick the service %s and the operation spillway.reject or spillway.trip.\n", traces.Endpoint, cfg.Service)
	}
	return nil
}

func perform(ctx context.Context, out io.Writer, demo Demo, cfg policy.Config, traces tracing.Service) error {
	p := &play{tracer: traces.Tracer(), narrator: narrator{out: out}}
	engine, err := policy.New(cfg, append(traces.EngineOptions(),
		policy.WithObserver(&p.narrator),
		policy.WithLogger(slog.New(slog.DiscardHandler)), // The narrator tells of trips.
	)...)
	if err != nil {
		return err
	}
	defer engine.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	client, stop, err := demo.Start(Stage{Engine: engine, Listener: listener, Catalog: &p.catalog, Tracing: traces})
	if err != nil {
		return err
	}
	defer stop()
	p.client = client

	fmt.Fprintf(out, "A client calls a catalog at %s. Both ends follow this policy:\n\n%s", listener.Addr(), demo.Policy)
	return p.run(ctx)
}

// play is one performance.
type play struct {
	client   Client
	catalog  Catalog
	narrator narrator
	tracer   trace.Tracer
}

const (
	// pace keeps steady traffic under the demos' limit of 50/s.
	pace = 25 * time.Millisecond
	// interval lets the limit's bucket fill between acts.
	interval = 500 * time.Millisecond
	// patience is several times what a recovery takes.
	patience = 10 * time.Second
)

func (p *play) run(ctx context.Context) error {
	p.act("1. Healthy", "Thirty calls at an easy pace.", func() {
		p.steadily(ctx, 30, stocked)
	})
	p.act("2. Bad requests", "Forty calls for a product that does not exist. The mistake is the caller's, not the catalog's.", func() {
		p.steadily(ctx, 40, "unicorn")
	})
	p.act("3. Burst", "A hundred calls at once, against a limit that lets 20 through together.", func() {
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { p.call(ctx, stocked) })
		}
		calls.Wait()
	})
	p.act("4. Outage", "The catalog fails every call. Forty more are made.", func() {
		p.catalog.down.Store(true)
		p.steadily(ctx, 40, stocked)
	})
	p.act("5. Recovery", "The catalog is well again, and calls go on until the breaker has closed.", func() {
		p.catalog.down.Store(false)
		for end := time.Now().Add(patience); p.narrator.breakerState() != policy.StateClosed && time.Now().Before(end); {
			p.steadily(ctx, 1, stocked)
		}
	})
	if state := p.narrator.breakerState(); state != policy.StateClosed {
		return fmt.Errorf("the breaker is still %s, %s after the catalog recovered", state, patience)
	}
	return nil
}

func (p *play) act(title, plot string, calls func()) {
	time.Sleep(interval)
	p.narrator.begin(title, plot)
	calls()
	p.narrator.end(p.catalog.reached.Swap(0))
}

func (p *play) steadily(ctx context.Context, calls int, product string) {
	for range calls {
		p.call(ctx, product)
		time.Sleep(pace)
	}
}

// call makes one call, in a trace of its own.
func (p *play) call(ctx context.Context, product string) {
	ctx, span := p.tracer.Start(ctx, "view product")
	defer span.End()
	p.narrator.answered(p.client(ctx, product))
}
