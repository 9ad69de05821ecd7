package fallback_test

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/spillway/spillway/internal/fallback"
)

type userKey struct{}

// record returns the entry for an answer that read from ctx, or nil if it is personal.
func record(ctx context.Context, read func(context.Context)) *fallback.Entry {
	r := &fallback.ContextRecorder{Context: ctx}
	r.Start()
	read(r)
	lookups, personal := r.Recorded()
	if personal != nil {
		return nil
	}
	return &fallback.Entry{Lookups: lookups}
}

type transportStream struct{ grpc.ServerTransportStream }

func TestOnlyListedValuesAreSafe(t *testing.T) {
	ctx, md, number := t.Context(), metadata.Pairs("authorization", "ann"), new(int)
	for name, c := range map[string]struct {
		ctx  context.Context
		read func(context.Context)
		safe bool
	}{
		"cancellation": {ctx, func(c context.Context) { context.AfterFunc(c, func() {})() }, true},
		"span":         {trace.ContextWithSpanContext(ctx, trace.SpanContext{}), func(c context.Context) { trace.SpanFromContext(c) }, true},
		"client trace": {httptrace.WithClientTrace(ctx, new(httptrace.ClientTrace)), func(c context.Context) { httptrace.ContextClientTrace(c) }, true},
		"labels":       {pprof.WithLabels(ctx, pprof.Labels("a", "b")), func(c context.Context) { pprof.Label(c, "a") }, true},

		"the program's":     {context.WithValue(ctx, userKey{}, "ann"), func(c context.Context) { c.Value(userKey{}) }, false},
		"a context by *int": {context.WithValue(ctx, number, ctx), func(c context.Context) { c.Value(number) }, false},
		"incoming metadata": {metadata.NewIncomingContext(ctx, md), func(c context.Context) { metadata.FromIncomingContext(c) }, false},
		"outgoing metadata": {metadata.NewOutgoingContext(ctx, md), func(c context.Context) { metadata.FromOutgoingContext(c) }, false},
		"peer":              {peer.NewContext(ctx, new(peer.Peer)), func(c context.Context) { peer.FromContext(c) }, false},
		"server's stream": {
			grpc.NewContextWithServerTransportStream(ctx, transportStream{}), func(c context.Context) { grpc.ServerTransportStreamFromContext(c) }, false,
		},
		"local address": {context.WithValue(ctx, http.LocalAddrContextKey, "a"), func(c context.Context) { c.Value(http.LocalAddrContextKey) }, false},
	} {
		if got := record(c.ctx, c.read) != nil; got != c.safe {
			t.Errorf("%s: safe = %v", name, got)
		}
		// An answer made without the value suits a caller that has it only if it is safe.
		if got := record(ctx, c.read).Suits(c.ctx); got != c.safe {
			t.Errorf("%s: suits = %v", name, got)
		}
	}
}

func TestWhatIsInTheKeyMayBeReadAgain(t *testing.T) {
	r := &fallback.ContextRecorder{Context: context.WithValue(t.Context(), userKey{}, "ann")}
	r.Value(userKey{})
	r.Start()
	r.Value(userKey{})
	if lookups, personal := r.Recorded(); len(lookups) > 0 || personal != nil {
		t.Errorf("recorded %v, %v", lookups, personal)
	}
}

func TestBaggageIsCompared(t *testing.T) {
	with := func(text string) context.Context {
		b, _ := baggage.Parse(text)
		return baggage.ContextWithBaggage(t.Context(), b)
	}
	e := record(with("user=ann,a=1;p"), func(c context.Context) { baggage.FromContext(c) })
	if e == nil || !e.Suits(with("a=1;p,user=ann")) || e.Suits(with("user=bob,a=1;p")) || e.Suits(t.Context()) {
		t.Errorf("entry = %+v", e)
	}
}

// A write finishes every millisecond, and ten reads of 100 ms begin after each.
func TestReadsSeeEveryFinishedWriteAndStillCollapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flights, origin := fallback.NewFlights(), time.Now()
		var stored, sent atomic.Int64
		read := func() int64 {
			f, lead := flights.Join(fallback.Key{}, time.Since(origin))
			if lead {
				f.Start(t.Context(), time.Since(origin), time.Minute)
				sent.Add(1)
				value := stored.Load()
				time.Sleep(100 * time.Millisecond)
				f.Share(fallback.SharedResult{Entry: &fallback.Entry{Answer: value}})
			}
			return f.Wait(t.Context()).Entry.Answer.(int64)
		}
		var all sync.WaitGroup
		for range 500 {
			written := stored.Add(1)
			flights.Wrote()
			for range 10 {
				all.Go(func() {
					began := time.Now()
					if got := read(); got < written || time.Since(began) > 110*time.Millisecond {
						t.Errorf("read %d after %d was written, in %v", got, written, time.Since(began))
					}
				})
			}
			time.Sleep(time.Millisecond)
		}
		all.Wait()
		if sent.Load() > 52 {
			t.Errorf("5,000 reads in half a second made %d calls", sent.Load())
		}
	})
}
