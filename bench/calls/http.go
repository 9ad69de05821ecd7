package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func httpEngine(done *cleanup, direction policy.Direction, s scenario, w watcher) *policy.Engine {
	rule := settings(direction, s)
	rule.HTTP = []string{"GET /products/{id}"}
	return newEngine(done, direction, w, rule)
}

func httpRows() []row {
	return append(
		rowsFor("HTTP client", clientScenarios, func(s scenario, w watcher) contender {
			return httpClient("ours", s, func(done *cleanup) func(http.RoundTripper) http.RoundTripper {
				engine := httpEngine(done, policy.Outbound, s, w)
				return func(base http.RoundTripper) http.RoundTripper { return httpmw.Transport(engine, base) }
			})
		}, httpClientPeers),
		rowsFor("HTTP server", serverScenarios, func(s scenario, w watcher) contender {
			return httpServer("ours", s, func(done *cleanup) func(http.Handler) http.Handler {
				return httpmw.Middleware(httpEngine(done, policy.Inbound, s, w))
			})
		}, httpServerPeers)...)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type emptyBody struct{}

func (emptyBody) Read([]byte) (int, error) { return 0, io.EOF }
func (emptyBody) Close() error             { return nil }

// cancelOnClose is how a timeout is kept from cutting a body.
type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c *cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}

func newRequest(ctx context.Context, url string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	check(err)
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "shop")
	return req
}

func httpClient(name string, s scenario, wrapper func(*cleanup) func(http.RoundTripper) http.RoundTripper) contender {
	return contend(name, s, func(done *cleanup) func(*callee) caller {
		wrap := wrapper(done)
		return func(c *callee) caller {
			header := http.Header{}
			transport := wrap(roundTripper(func(r *http.Request) (*http.Response, error) {
				resp := &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, Header: header, Body: emptyBody{}, Request: r}
				if c.fails(r.Context()) {
					resp.StatusCode = http.StatusBadGateway
				}
				return resp, nil
			}))
			var req *http.Request
			return func(ctx context.Context) bool {
				if req == nil {
					req = newRequest(ctx, "http://catalog.test/products/42")
				}
				resp, err := transport.RoundTrip(req)
				return err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK
			}
		}
	})
}

func httpClientPeers(s scenario) []contender {
	peers := []contender{httpClient("failsafe", s, func(*cleanup) func(http.RoundTripper) http.RoundTripper {
		standIn := &http.Response{StatusCode: http.StatusOK, Body: emptyBody{}}
		policies := failsafePolicies(policy.Outbound, s, failsafehttp.NewRetryPolicyBuilder(), standIn)
		return func(base http.RoundTripper) http.RoundTripper { return failsafehttp.NewRoundTripper(base, policies...) }
	})}
	if s == hedged || s == fallsBack {
		return peers
	}
	return append(peers, httpClient("glue", s, func(*cleanup) func(http.RoundTripper) http.RoundTripper {
		g := newGlue(policy.Outbound, s)
		return func(base http.RoundTripper) http.RoundTripper { return glueTransport(g, s, base) }
	}))
}

func glueTransport(g *glue, s scenario, base http.RoundTripper) http.RoundTripper {
	retrying := &retryablehttp.RoundTripper{Client: &retryablehttp.Client{
		RetryMax: 2,
		Backoff:  func(time.Duration, time.Duration, int, *http.Response) time.Duration { return 0 },
		CheckRetry: func(_ context.Context, resp *http.Response, err error) (bool, error) {
			return err == nil && resp.StatusCode == http.StatusBadGateway, nil
		},
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		HTTPClient: &http.Client{Transport: roundTripper(func(r *http.Request) (resp *http.Response, err error) {
			verdict := g.guard(func() error {
				resp, err = base.RoundTrip(r)
				if err == nil && resp.StatusCode >= http.StatusInternalServerError {
					return errDown
				}
				return err
			})
			if errors.Is(verdict, errGlueRefused) {
				return nil, verdict
			}
			return resp, err
		})},
	}}
	if s == untimed {
		return retrying
	}
	return withTimeout(retrying, callTimeout)
}

func withTimeout(base http.RoundTripper, timeout time.Duration) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		resp, err := base.RoundTrip(r.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		resp.Body = &cancelOnClose{resp.Body, cancel}
		return resp, nil
	})
}

// sink is a ResponseWriter that keeps only the status.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header       { return s.header }
func (s *sink) WriteHeader(status int)    { s.status = status }
func (*sink) Write(p []byte) (int, error) { return len(p), nil }
func (*sink) Flush()                      {}

func httpServer(name string, s scenario, middleware func(*cleanup) func(http.Handler) http.Handler) contender {
	return contend(name, s, func(done *cleanup) func(*callee) caller {
		wrap := middleware(done)
		return func(c *callee) caller {
			body := []byte("ok")
			handler := wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.fails(r.Context())
				w.WriteHeader(http.StatusOK)
				_, _ = w.Write(body)
			}))
			w := &sink{header: http.Header{}}
			var req *http.Request
			return func(ctx context.Context) bool {
				if req == nil {
					req = newRequest(ctx, "http://shop.test/products/42")
				}
				clear(w.header)
				handler.ServeHTTP(w, req)
				return w.status != http.StatusOK
			}
		}
	})
}

func httpServerPeers(s scenario) []contender {
	return []contender{
		httpServer("failsafe", s, func(*cleanup) func(http.Handler) http.Handler {
			policies := failsafePolicies[*http.Response](policy.Inbound, s, nil, nil)
			return func(next http.Handler) http.Handler { return failsafehttp.NewHandler(next, policies...) }
		}),
		httpServer("glue", s, func(*cleanup) func(http.Handler) http.Handler {
			g := newGlue(policy.Inbound, s)
			return func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if s != untimed {
						ctx, cancel := s.deadline(r.Context())
						defer cancel()
						r = r.WithContext(ctx)
					}
					if g.guard(func() error { next.ServeHTTP(w, r); return nil }) != nil {
						http.Error(w, "refused", http.StatusTooManyRequests)
					}
				})
			}
		}),
	}
}
