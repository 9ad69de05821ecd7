package integration_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// What a program did without a policy, it must still do under the empty one.

func TestAProgramsOwnRejectReason(t *testing.T) {
	t.Run("server", func(t *testing.T) {
		w := hit(httpmw.Middleware(engine(t, "{}"))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Reject-Reason", "card_declined")
			http.Error(w, "try another card", http.StatusPaymentRequired)
		})), "/", "127.0.0.1:1")
		equal(t, "status", w.Code, 402)
		equal(t, "body", w.Body.String(), "try another card\n")
	})
	t.Run("client", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), roundTripper(func(r *http.Request) (*http.Response, error) {
				return canned(r, 503, nil, "X-Reject-Reason", "database down"), nil
			}))}
			var a answer
			for range 30 {
				a = fetch(c, request(t.Context(), http.MethodGet, "http://dep.test/", nil))
			}
			equal(t, "refusal", refusal(a.err), policy.BreakerOpen)
		})
	})
}

func TestAnExpiredContextIsStillATimeout(t *testing.T) {
	c, u := httpServer(t, http1, engine(t, "{}"), nil, okHandler)
	err := fetch(c, request(within(t, -1), http.MethodGet, u, nil)).err
	equal(t, "errors.Is DeadlineExceeded", errors.Is(err, context.DeadlineExceeded), true)
	equal(t, "Timeout()", os.IsTimeout(err), true)
}

type atEOF struct {
	io.Reader
	do func()
}

func (a atEOF) Read(p []byte) (int, error) {
	n, err := a.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		a.do()
	}
	return n, err
}

func TestRequestTrailersArrive(t *testing.T) {
	for _, rule := range []string{"", "hedge: {after: 10s}"} {
		t.Run(rule, func(t *testing.T) {
			c, u := httpServer(t, http1, outbound(t, rule), engine(t, "{}"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				_, _ = io.WriteString(w, r.Trailer.Get("Checksum"))
			}))
			req := request(t.Context(), http.MethodPut, u, nil)
			req.Trailer, req.ContentLength = http.Header{"Checksum": nil}, -1
			req.GetBody = func() (io.ReadCloser, error) {
				return io.NopCloser(atEOF{strings.NewReader("data"), func() { req.Trailer.Set("Checksum", "abc") }}), nil
			}
			req.Body, _ = req.GetBody()
			equal(t, "trailer", fetch(c, req).body, "abc")
		})
	}
}

func TestACopyIsNotHeldBack(t *testing.T) {
	for _, e := range []*policy.Engine{nil, engine(t, "{}")} {
		from, to := io.Pipe()
		c, u := httpServer(t, http1, nil, e, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, from) }))
		go func() { _, _ = to.Write(make([]byte, 800)) }()
		resp, err := c.Do(request(within(t, 20*time.Second), http.MethodGet, u, nil))
		if to.Close(); err != nil {
			t.Fatalf("spillway=%v: %v", e != nil, err)
		}
		resp.Body.Close()
	}
}
