package policytest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/policy/policytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const file = "testdata/spillway.yaml"

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "spillway.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func reasonFor(t *testing.T, engine *policy.Engine, name string) policy.Reason {
	_, err := policy.Do(t.Context(), engine, name, func(context.Context) (int, error) { return 0, nil })
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

func TestARejectionHoldsForItsRuleUntilItIsStopped(t *testing.T) {
	engine := policytest.Open(t, write(t, "inbound: {rules: {func: a}}\noutbound: {rules: [{func: a, mode: shadow}, {func: b}]}"))
	policytest.RejectInbound(t, engine, "a", policy.Overloaded)
	for _, reason := range observe.Reasons {
		stop := policytest.RejectOutbound(t, engine, "a", reason)
		if err := engine.Apply(engine.Config()); err != nil {
			t.Fatal(err)
		}
		during, other := reasonFor(t, engine, "a"), reasonFor(t, engine, "b")
		stop()
		if after := reasonFor(t, engine, "a"); during != reason || other != "" || after != "" {
			t.Errorf("forcing %s gave %q, another rule %q, and afterwards %q", reason, during, other, after)
		}
	}
	t.Run("the defaults", func(t *testing.T) {
		policytest.RejectOutbound(t, engine, "default", policy.Throttled)
		if unmatched, matched := reasonFor(t, engine, "c"), reasonFor(t, engine, "b"); unmatched != policy.Throttled || matched != "" {
			t.Errorf("got %q with no rule, and %q with one", unmatched, matched)
		}
	})
	if got := reasonFor(t, engine, "c"); got != "" {
		t.Errorf("%s outlived its test", got)
	}
}

func TestAQueuedCallIsInTheSpool(t *testing.T) {
	var spool policytest.Spool
	engine := policytest.Open(t, file, policy.WithSpool(&spool))
	policytest.RejectOutbound(t, engine, "mail", policy.BreakerOpen)
	send := func(text string) error {
		sent := func(context.Context) (int, error) { return 0, nil }
		_, _, err := policy.DoWith(t.Context(), engine, "mail.send", sent, policy.Options[int]{Payload: []byte(text)})
		return err
	}
	first, beyondMax := send("hello"), send("again")
	if calls := spool.Calls(); !errors.Is(first, policy.ErrQueued) || !errors.Is(beyondMax, policy.ErrRejected) || len(calls) != 1 || string(calls[0].Body) != "hello" {
		t.Errorf("got %v and %v, and the spool holds %+v", first, beyondMax, calls)
	}
}

func TestAClientAndAServerShareABubble(t *testing.T) {
	path := write(t, "inbound: {defaults: {timeout: 1m}}\noutbound: {defaults: {retry: {backoff: 10s}}}")
	for range 2 { // Nothing of one bubble may reach the next.
		synctest.Test(t, func(t *testing.T) {
			engine, calls := policytest.Open(t, path), 0
			server := httptest.NewTestServer(t, httpmw.Middleware(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if calls++; calls == 1 {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				time.Sleep(20 * time.Second)
				fmt.Fprint(w, "call ", calls)
			})))
			client := &http.Client{Transport: httpmw.Transport(engine, server.Client().Transport)}
			response, err := client.Get("http://prices.test/")
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); string(body) != "call 2" {
				t.Errorf("got %q, %v", body, err)
			}
		})
	}
}

// failing is a test that notes why it was stopped.
type failing struct {
	testing.TB
	why string
}

func (f *failing) Fatal(args ...any)                 { f.why = fmt.Sprint(args...); runtime.Goexit() }
func (f *failing) Fatalf(format string, args ...any) { f.Fatal(fmt.Sprintf(format, args...)) }

func TestAMistakeFailsTheTest(t *testing.T) {
	engine, bad := policytest.Open(t, file), write(t, "servise: a")
	unknownKey := write(t, "inbound: {limits: {rate: 1/s, per: 'key:tenant'}}")
	for want, mistake := range map[string]func(testing.TB){
		"open nowhere.yaml":                       func(t testing.TB) { policytest.Open(t, "nowhere.yaml") },
		bad + ":1: servise: unknown key":          func(t testing.TB) { policytest.Open(t, bad) },
		"WithKey":                                 func(t testing.TB) { policytest.Open(t, unknownKey) },
		`those that can are ["default" "pages"]`:  func(t testing.TB) { policytest.RejectInbound(t, engine, "prices", policy.Overloaded) },
		`no inbound rule "GET /healthz" can refu`: func(t testing.TB) { policytest.RejectInbound(t, engine, "GET /healthz", policy.Overloaded) },
		`"tired" is no reason`:                    func(t testing.TB) { policytest.RejectOutbound(t, engine, "prices", "tired") },
	} {
		f := &failing{TB: t}
		var run sync.WaitGroup
		run.Go(func() { mistake(f) })
		if run.Wait(); !strings.Contains(f.why, want) {
			t.Errorf("got %q, want %q", f.why, want)
		}
	}
}
