package redisx_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// postTo starts a dependency that gives each call's key a status. It returns a
// way to queue calls for it, and their replayer.
func postTo(t *testing.T, spool *redisx.Spool, answer func(key string) int) (queue func(prefix string, calls int), replay policy.Replayer) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(answer(r.Header.Get(policy.HeaderIdempotencyKey)))
	}))
	t.Cleanup(server.Close)
	return func(prefix string, calls int) {
		for i := range calls {
			c := call(prefix + strconv.Itoa(i))
			c.Protocol, c.Method, c.Target = policy.HTTP, http.MethodPost, server.URL
			check(t, spool.Enqueue(t.Context(), c, 1000))
		}
	}, httpmw.Replayer(&http.Client{Transport: httpmw.Transport(newEngine(t, "{}"), server.Client().Transport)})
}

func testSetAside(t *testing.T, spool *redisx.Spool) {
	var mended atomic.Bool
	var lastTry sync.Map
	queue, replay := postTo(t, spool, func(key string) int {
		if last, tried := lastTry.Swap(key, time.Now()); tried && time.Since(last.(time.Time)) < 490*time.Millisecond {
			t.Errorf("%s was sent again at once", key)
		}
		if strings.HasPrefix(key, "bad") && !mended.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	queue("bad", 30)
	queue("good", 100)
	stop := work(t, spool, replay)
	awaitLength(t, spool, 30, 0)
	queue("later", 10)
	awaitLength(t, spool, 30, 0)

	// What one worker set aside, another finds.
	stop()
	lastTry.Clear()
	mended.Store(true)
	work(t, spool, replay)
	awaitLength(t, spool, 0, 0)
}

func testOnly500s(t *testing.T, spool *redisx.Spool) {
	var sent atomic.Int64
	queue, replay := postTo(t, spool, func(string) int { sent.Add(1); return http.StatusInternalServerError })
	queue("call", 200)
	began := time.Now()
	stop := work(t, spool, replay)
	eventually(t, "fifty are sent", func() bool { return sent.Load() >= 50 })
	stop()
	// New calls, and those set aside, each go eight at first and then twenty a second.
	if most := 2 * (8 + 20*time.Since(began).Seconds()); float64(sent.Load()) > most {
		t.Errorf("%d calls were sent, want at most %.0f", sent.Load(), most)
	}
	awaitLength(t, spool, 200, 0)
}

func testSetAsideExpires(t *testing.T, spool *redisx.Spool) {
	brief := call("brief")
	brief.Expires = brief.Queued.Add(1500 * time.Millisecond)
	check(t, spool.Enqueue(t.Context(), brief, 1))
	var tries atomic.Int64
	work(t, spool, func(context.Context, policy.QueuedCall) error { tries.Add(1); return policy.ErrSetAside })
	awaitLength(t, spool, 0, 1)
	if letter := deadLetters(t, spool)[0]; letter.Reason != "expired" || letter.Attempts != int(tries.Load()) {
		t.Errorf("got %+v after %d tries", letter, tries.Load())
	}
}

func TestWhichFailuresAreSetAside(t *testing.T) {
	for status, want := range map[classify.Status]bool{
		500: true, 409: true, classify.Internal: true, classify.Unknown: true, classify.Aborted: true,
		422: false, 429: false, 502: false, 503: false, 504: false, classify.Unavailable: false, classify.DeadlineExceeded: false,
	} {
		replay := policy.NewReplayer(policy.Func, func(context.Context, policy.QueuedCall) (classify.Result, error) {
			return classify.Answer(status, classify.Signals{}), nil
		})
		if err := replay(t.Context(), call("a")); errors.Is(err, policy.ErrSetAside) != want {
			t.Errorf("%v: got %v", status, err)
		}
	}
	engine := newEngine(t, "outbound: {defaults: {retry: off}}")
	for cause, want := range map[error]bool{
		errors.New("no such column"): true, &net.OpError{Op: "dial", Err: errAway}: false, context.DeadlineExceeded: false,
	} {
		replay := policy.FuncReplayer(engine, func(context.Context, policy.QueuedCall) error { return cause })
		if err := replay(t.Context(), call("a")); errors.Is(err, policy.ErrSetAside) != want {
			t.Errorf("%v: got %v", cause, err)
		}
	}
}
