package integration_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/policy"
)

func TestARetryNeverDeniesAWriteThatMayHaveBeenApplied(t *testing.T) {
	each(t, []kind{unary, serverStream}, func(t *testing.T, k kind) {
		l := connect(t, k, outbound(t, retrying), nil, func(s served) answer {
			return answer{status: []int{503, 404}[s.n-1]}
		})
		equal(t, "status", l.call(t.Context()).status, 503)
		equal(t, "attempts", l.count(), 2)
	})
}

// A write that may be queued is given an Idempotency-Key, which net/http takes for
// leave to send it again when a connection that it has used before is lost.
func TestNetHTTPsOwnResendNeverDeniesAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deleted atomic.Bool
		e := outbound(t, "retry: off, fallback: {queue: {}}", policy.WithSpool(new(lastQueued)))
		c := memoryHTTP(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				return
			}
			if !deleted.Swap(true) {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusNotFound)
		}))
		fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil))
		equal(t, "status", fetch(c, request(t.Context(), http.MethodDelete, memoryURL, nil)).status, http.StatusAccepted)
	})
}

func TestTheTimeToCopyABodyComesOffThePeersDeadline(t *testing.T) {
	const copying = 300 * time.Millisecond
	for _, rule := range []string{"collapse: on", "hedge: {after: 500ms}"} {
		synctest.Test(t, func(t *testing.T) {
			c := memoryHTTP(t, http1, outbound(t, rule), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, r.Header.Get("X-Request-Timeout-Ms"))
			}))
			req := request(within(t, time.Second), "QUERY", memoryURL, nil)
			req.GetBody = func() (io.ReadCloser, error) {
				return io.NopCloser(atEOF{strings.NewReader("question"), func() { time.Sleep(copying) }}), nil
			}
			req.Body, _ = req.GetBody()
			told, err := strconv.Atoi(fetch(c, req).body)
			if left := time.Second - copying; err != nil || time.Duration(told)*time.Millisecond > left {
				t.Errorf("under %s the peer was told %d ms (%v), with %v left", rule, told, err, left)
			}
		})
	}
}
