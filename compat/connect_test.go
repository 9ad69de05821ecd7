package compat

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

type word = wrapperspb.StringValue

const connectPolicy = `
inbound:
  rules:
    - {http: POST /shop.Words/Left, timeout: 1h}
    - {http: POST /shop.Words/Limited, limits: [{rate: 1/h}]}
outbound:
  rules:
    - {http: POST 127.0.0.1/shop.Words/Left, timeout: 1m}
    - {http: POST 127.0.0.1/shop.Words/Pinned, breaker: {force: open}}
`

func words() http.Handler {
	mux := http.NewServeMux()
	for _, path := range []string{"/shop.Words/Echo", "/shop.Words/Limited"} {
		mux.Handle(path, connect.NewUnaryHandlerSimple(path, func(_ context.Context, w *word) (*word, error) {
			if w.GetValue() == "unicorn" {
				return nil, connect.NewError(connect.CodeNotFound, errors.New("no such word"))
			}
			return w, nil
		}))
	}
	mux.Handle("/shop.Words/Left", connect.NewUnaryHandlerSimple("/shop.Words/Left", func(ctx context.Context, _ *word) (*durationpb.Duration, error) {
		deadline, _ := ctx.Deadline()
		return durationpb.New(time.Until(deadline)), nil
	}))
	mux.Handle("/shop.Words/Chat", connect.NewBidiStreamHandler("/shop.Words/Chat", func(_ context.Context, stream *connect.BidiStream[word, word]) error {
		for {
			w, err := stream.Receive()
			if errors.Is(err, io.EOF) {
				return connect.NewError(connect.CodeAborted, errors.New("goodbye"))
			}
			if err == nil {
				err = stream.Send(w)
			}
			if err != nil {
				return err
			}
		}
	}))
	return mux
}

var connectProtocols = map[string]connect.ClientOption{
	"connect": connect.WithClientOptions(), "grpc": connect.WithGRPC(), "grpc-web": connect.WithGRPCWeb(),
}

func TestConnect(t *testing.T) {
	eachProtocol(t, func(t *testing.T, start func(http.Handler) *httptest.Server) {
		for name, protocol := range connectProtocols {
			engine := newEngine(t, connectPolicy)
			server := start(httpmw.Middleware(engine)(words()))
			client, url := protectedClient(engine, server), server.URL+"/shop.Words/"
			call := func(method, text string) (string, error) {
				reply, err := connect.NewClient[word, word](client, url+method, protocol).CallUnary(t.Context(), connect.NewRequest(wrapperspb.String(text)))
				if err != nil {
					return "", err
				}
				return reply.Msg.GetValue(), nil
			}

			if got, err := call("Limited", "teapot"); got != "teapot" {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
			if _, err := call("Limited", "teapot"); connect.CodeOf(err) != connect.CodeResourceExhausted {
				t.Errorf("%s: over the limit got %v", name, err)
			}
			if _, err := call("Echo", "unicorn"); connect.CodeOf(err) != connect.CodeNotFound {
				t.Errorf("%s: got %v, want the handler's code", name, err)
			}
			if _, err := call("Pinned", ""); !errors.Is(err, policy.ErrRejected) || connect.CodeOf(err) != connect.CodeUnavailable {
				t.Errorf("%s: got %v, want a rejection", name, err)
			}

			// The rule's timeout must win over connect's own header, and connect's
			// header must reach a server whose client has no Spillway.
			for timeout, client := range map[time.Duration]*http.Client{10 * time.Minute: client, time.Minute: server.Client()} {
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				left, err := connect.NewClient[word, durationpb.Duration](client, url+"Left", protocol).CallUnary(ctx, connect.NewRequest(&word{}))
				cancel()
				check(t, err)
				if got := left.Msg.AsDuration(); got > time.Minute || got < 30*time.Second {
					t.Errorf("%s: the handler had %s, want just under a minute", name, got)
				}
			}

			if server.EnableHTTP2 {
				chat(t, connect.NewClient[word, word](client, url+"Chat", protocol).CallBidiStream(t.Context()))
			}
		}
	})
}

// chat waits for each reply before the next word, so any buffering hangs it.
func chat(t *testing.T, stream *connect.BidiStreamForClient[word, word]) {
	t.Helper()
	for _, text := range []string{"one", "two", "three"} {
		check(t, stream.Send(wrapperspb.String(text)))
		if reply, err := stream.Receive(); reply.GetValue() != text {
			t.Fatalf("got %v, %v; want %q", reply, err, text)
		}
	}
	check(t, stream.CloseRequest())
	if _, err := stream.Receive(); connect.CodeOf(err) != connect.CodeAborted {
		t.Errorf("the stream ended with %v, want the handler's code", err)
	}
	check(t, stream.CloseResponse())
}

func TestConnectCallIsRetriedOnlyIfIdempotent(t *testing.T) {
	var calls atomic.Int64
	server := serve(t, connect.NewUnaryHandlerSimple("/shop.Words/Echo", func(_ context.Context, w *word) (*word, error) {
		if calls.Add(1) == 1 {
			return nil, connect.NewError(connect.CodeUnavailable, errors.New("starting"))
		}
		return w, nil
	}))
	for text, want := range map[string]int64{"{}": 1, "outbound: {defaults: {idempotent: true}}": 2} {
		calls.Store(0)
		client := connect.NewClient[word, word](protectedClient(newEngine(t, text), server), server.URL+"/shop.Words/Echo")
		reply, err := client.CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("teapot")))
		if calls.Load() != want || (err == nil) != (want == 2) || err == nil && reply.Msg.GetValue() != "teapot" {
			t.Errorf("%s: got %v, %v in %d attempts", text, reply, err, calls.Load())
		}
	}
}
