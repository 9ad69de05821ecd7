package admin_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/observe"
	"github.com/spillway/spillway/policy"
)

// serve answers a client's request by doing work.
func (r *rig) serve(client, tenant string, work func()) {
	request := httptest.NewRequest(http.MethodGet, "/search", nil)
	request.RemoteAddr = client + ":1"
	request.Header.Set("X-Tenant", tenant)
	httpmw.Middleware(r.engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { work() })).ServeHTTP(httptest.NewRecorder(), request)
}

func (r *rig) json() string { return r.request(http.MethodGet, "/?format=json").Body.String() }

func TestEveryKindOfLimitSaysWhatIsLeft(t *testing.T) {
	for limit, want := range map[string]observe.Room{
		"rate: 10/m":                                   {Left: 6, Size: 10},
		"rate: 10/m, burst: 30":                        {Left: 26, Size: 30},
		"rate: 3/m":                                    {Left: 0, Size: 3},
		"rate: 10/m, per: ip":                          {Left: 7, Size: 10},
		"rate: 10/m, algorithm: sliding_window":        {Left: 6, Size: 10},
		"rate: 10/m, algorithm: fixed_window, per: ip": {Left: 7, Size: 10},
		"rate: 10/m, per: ip, tiers: {192.0.2.2: {rate: 2/m}}, tier: ip": {Left: 1, Size: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, fmt.Sprintf(`inbound: {defaults: {limits: [{%s}]}}`, limit))
			for _, client := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2"} {
				r.serve(client, "", func() {})
			}
			got := r.engine.Status().Routes[0].Limits[0]
			if *got.Room != want || got.RefusedAt.IsZero() != (want.Left > 0) || got.Keys[0].Name != "192.0.2.1" || got.Keys[0].Share != 0.75 {
				t.Errorf("%s: %+v with %+v", limit, got, got.Room)
			}
			synctest.Sleep(2 * time.Minute)
			if room := r.engine.Status().Routes[0].Limits[0].Room; room.Left != room.Size {
				t.Errorf("%s: after a rest, %+v", limit, room)
			}
		})
	}
}

func TestAKeyIsShownOnlyWhileThePolicySaysSo(t *testing.T) {
	const text = `{%s inbound: {limits: [{rate: 10/m, per: "header:X-Tenant"}]}}`
	r := newRig(t, fmt.Sprintf(text, ""))
	for _, show := range []string{"", "show_keys: [header:x-tenant],", ""} {
		r.apply(fmt.Sprintf(text, show))
		r.serve("192.0.2.1", "abc", func() {})
		if got := r.json(); strings.Contains(got, `"abc"`) != (show != "") || strings.Contains(got, `"#ba7816bf"`) != (show == "") {
			t.Errorf("with %q: %s", show, got)
		}
	}
	_, err := policy.Parse([]byte("show_keys: [X-Tenant]"))
	if err == nil || !strings.Contains(err.Error(), "write header:NAME") {
		t.Errorf("a key with no kind: %v", err)
	}
}

func TestAMistypedRuleIsToldOnceAndUntilItIsMended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = `outbound: {rules: [{name: rates, func: %s.*}, {name: users, func: db.users}, {name: mail, func: mail}]}`
		var log bytes.Buffer
		engine := must(policy.New(must(policy.Parse(fmt.Appendf(nil, text, "rate.Rates"))), policy.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
		defer engine.Close()
		r := &rig{t, engine, admin.Handler(engine)}
		r.play(20, func(i int) {
			r.call(fmt.Sprint("rate.Rate.Get", i/50), 0, nil)
			r.call("db.user", 0, nil)
			if i == 30 { // It is only late.
				r.call("db.users", 0, nil)
			}
		})
		const want = "notice: The outbound rule rates has matched nothing: Its pattern is rate.Rates.*, while calls to rate.Rate.Get0 fall to the default. Is that a typo?\n"
		if got := r.findings(); got != want {
			t.Errorf("got %s", got)
		}
		if got := log.String(); strings.Count(got, "has matched nothing") != 1 || !strings.Contains(got, "rule=rates pattern=rate.Rates.* similar=rate.Rate.Get0") {
			t.Errorf("the log has:\n%s", got)
		}
		r.apply(fmt.Sprintf(text, "rate.Rate"))
		if got := r.findings(); got != "" {
			t.Errorf("once mended: %s", got)
		}
	})
}

// flood has one client send a pool of four workers three times what it can do,
// beside another that sends little.
func (r *rig) flood(length time.Duration, calls *sync.WaitGroup) {
	const took, workers = 20 * time.Millisecond, 4
	pool := make(chan struct{}, workers)
	work := func() {
		pool <- struct{}{}
		time.Sleep(took)
		<-pool
	}
	for i, end := 0, time.Now().Add(length); time.Now().Before(end); i++ {
		client := "192.0.2.1"
		if i%10 == 0 {
			client = "192.0.2.2"
		}
		calls.Go(func() { r.serve(client, "", work) })
		time.Sleep(took / workers / 3)
	}
}

func TestAnOverloadNamesItsHeaviestCaller(t *testing.T) {
	for length, want := range map[time.Duration]string{
		time.Second:      `^\w+: this service has .* calls wait for a concurrency limit of \d+\. The heaviest caller is 192.0.2.1, with \d+% of the demand`,
		15 * time.Second: `^critical: this service is shedding load: .* The heaviest caller is 192.0.2.1, with (8|9)\d% of the demand`,
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, `{}`)
			var calls sync.WaitGroup
			defer calls.Wait()
			r.flood(length, &calls)
			if got := r.findings(); !regexp.MustCompile(want).MatchString(got) {
				t.Errorf("after %v: %s", length, got)
			}
		})
	}
}
