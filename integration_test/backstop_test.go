package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/policy"
)

// sleeper makes a call with no deadline, which its dependency answers after so long.
type sleeper func(takes time.Duration) error

// sleepFor is the dependency's side of that. It must be told no deadline.
func sleepFor(ctx context.Context, t *testing.T, takes time.Duration) error {
	if _, told := ctx.Deadline(); told {
		t.Error("the dependency was told a deadline")
	}
	deadline.Sleep(ctx, takes)
	return ctx.Err()
}

func httpSleeper(k kind) func(*testing.T, *policy.Engine) sleeper {
	return func(t *testing.T, e *policy.Engine) sleeper {
		c := memoryHTTP(t, k, e, engine(t, "{}"), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			takes, _ := time.ParseDuration(r.URL.RawQuery)
			_ = sleepFor(r.Context(), t, takes)
		}))
		return func(takes time.Duration) error {
			return fetch(c, request(t.Context(), http.MethodGet, fmt.Sprint(memoryURL, "/?", takes), nil)).err
		}
	}
}

func callForSeconds(t *testing.T, c pb.TestServiceClient) sleeper {
	return func(takes time.Duration) error {
		_, err := c.UnaryCall(t.Context(), &pb.SimpleRequest{ResponseSize: int32(takes / time.Second)})
		if status.Code(err) == codes.DeadlineExceeded {
			return context.DeadlineExceeded
		}
		return err
	}
}

var sleepers = map[string]func(*testing.T, *policy.Engine) sleeper{
	"HTTP1": httpSleeper(http1), "HTTP2": httpSleeper(http2),
	"gRPC": func(t *testing.T, e *policy.Engine) sleeper {
		return callForSeconds(t, memoryGRPC(t, e, nil, func(ctx context.Context, r *pb.SimpleRequest) error {
			return sleepFor(ctx, t, time.Duration(r.GetResponseSize())*time.Second)
		}))
	},
	"Do": func(t *testing.T, e *policy.Engine) sleeper {
		return func(takes time.Duration) error {
			_, err := policy.Do(t.Context(), e, "f", func(ctx context.Context) (int, error) { return 0, sleepFor(ctx, t, takes) })
			return err
		}
	},
}

func (s sleeper) endsAfter(t *testing.T, takes, want time.Duration) {
	t.Helper()
	began := time.Now()
	err := s(takes)
	if took := time.Since(began); took != want || (want < takes) != errors.Is(err, context.DeadlineExceeded) || want == takes && err != nil {
		t.Errorf("a call of %v ended after %v with %v; want it to end after %v", takes, took, err, want)
	}
}

func TestACallWithNoDeadlineIsCutEarlyOnlyOnEvidence(t *testing.T) {
	for name, open := range sleepers {
		for _, test := range []struct {
			answers             int
			slowest, takes, end time.Duration
		}{
			{0, 0, 45 * time.Second, 45 * time.Second},
			{0, 0, time.Hour, 10 * time.Minute},
			{20, time.Second, 45 * time.Second, 45 * time.Second},
			{100, time.Second, time.Hour, 30 * time.Second},
			{100, 20 * time.Second, time.Hour, 10 * time.Minute},
		} {
			t.Run(fmt.Sprintf("%s/%v", name, test), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					call := open(t, engine(t, "{}"))
					for n := range test.answers {
						takes := test.slowest / time.Duration(n+1) / time.Second * time.Second
						call.endsAfter(t, takes, takes)
					}
					call.endsAfter(t, test.takes, test.end)
				})
			})
		}
	}
}

func TestTheBackstopYieldsToAServiceConfigsTimeout(t *testing.T) {
	const config = `{"methodConfig": [{"name": [{}], "timeout": "120s"}]}`
	synctest.Test(t, func(t *testing.T) {
		call := callForSeconds(t, memoryGRPC(t, engine(t, "{}"), nil, func(ctx context.Context, r *pb.SimpleRequest) error {
			deadline.Sleep(ctx, time.Duration(r.GetResponseSize())*time.Second)
			return ctx.Err()
		}, grpc.WithDefaultServiceConfig(config)))
		for range 100 {
			call.endsAfter(t, 0, 0)
		}
		call.endsAfter(t, 100*time.Second, 100*time.Second)
		call.endsAfter(t, time.Hour, 120*time.Second)
	})
}

// A Connect server sends no headers until its first message.
func TestAQuietStreamIsNotCut(t *testing.T) {
	for _, contentType := range []string{"application/connect+proto", "application/grpc"} {
		virtual(t, httpKinds, func(t *testing.T, k kind) {
			c := memoryHTTP(t, k, engine(t, "{}"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				quiet, _ := time.ParseDuration(r.URL.RawQuery)
				_, _ = io.Copy(io.Discard, r.Body)
				for _, word := range []string{"first ", "last"} {
					deadline.Sleep(r.Context(), quiet)
					_, _ = io.WriteString(w, word)
					_ = http.NewResponseController(w).Flush()
				}
			}))
			watch := func(quiet time.Duration) {
				url := fmt.Sprint(memoryURL, "/shop.Stock/Watch?", quiet)
				a := fetch(c, request(t.Context(), http.MethodPost, url, strings.NewReader("?"), "Content-Type", contentType))
				equal(t, fmt.Sprint(contentType, ", quiet for ", quiet), a, answer{status: 200, body: "first last"})
			}
			watch(45 * time.Second)
		})
	}
}
