package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
)

type outcome int

const (
	failed outcome = iota
	refused
	served
)

// A client sends calls with no retry or throttle, so the server sees them all.
type client struct {
	send  func(ctx context.Context, r route, work time.Duration) outcome
	close func() error
	// sent counts HTTP requests, hedges included.
	sent atomic.Int64
}

// dial connects from an address on loopback, or from the usual one if that is nil.
func dial(s scenario, g guard, from net.IP, address string) (*client, error) {
	dialer := new(net.Dialer)
	if from != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: from}
	}
	if s.transport == overGRPC {
		return dialGRPC(dialer, address)
	}
	return dialHTTP(dialer, address, s.workload.straggles && g == spillway)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func dialHTTP(dialer *net.Dialer, address string, hedged bool) (c *client, err error) {
	// The connections end with the server's process.
	base := &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 10_000}
	c = &client{close: func() error { return nil }}
	var transport http.RoundTripper = roundTripper(func(r *http.Request) (*http.Response, error) {
		c.sent.Add(1)
		return base.RoundTrip(r)
	})
	if hedged {
		transport, c.close, err = hedging(transport)
	}
	c.send = func(ctx context.Context, r route, work time.Duration) outcome {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s%s?%d", address, r, work), nil)
		if err != nil {
			return failed
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return failed
		}
		defer response.Body.Close()
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return failed
		}
		switch response.StatusCode {
		case http.StatusOK:
			return served
		case http.StatusServiceUnavailable, http.StatusTooManyRequests:
			return refused
		}
		return failed
	}
	return c, err
}

func dialGRPC(dialer *net.Dialer, address string) (*client, error) {
	connect := func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(connect))
	if err != nil {
		return nil, err
	}
	send := func(ctx context.Context, r route, work time.Duration) outcome {
		switch status.Code(conn.Invoke(ctx, string(r), durationpb.New(work), new(emptypb.Empty))) {
		case codes.OK:
			return served
		case codes.Unavailable, codes.ResourceExhausted, codes.Unknown: // Each guard refuses in its own way.
			return refused
		}
		return failed
	}
	return &client{send: send, close: conn.Close}, nil
}
