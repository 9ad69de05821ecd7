package admin_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type report struct {
	Closed      bool
	Trimmed     bool
	PolicyText  string `json:"policy_text"`
	Findings    []struct{ Severity, Title, Detail string }
	Alterations []struct{ Title, Detail string }
	Times       []int64
	MethodCount int `json:"method_count"`
	Groups      []struct {
		Name      string
		PerSecond map[string]float64 `json:"per_second"`
		Series    map[string][]float64
		Methods   []struct {
			Name   string
			Calls  map[string]int
			Limits []struct {
				PerSecond float64 `json:"per_second"`
				Used      float64 `json:"used_per_second"`
			}
		}
	}
}

type rig struct {
	*testing.T
	engine  *policy.Engine
	handler http.Handler
}

func newRig(t *testing.T, text string) *rig {
	engine := must(policy.New(must(policy.Parse([]byte(text))), policy.WithLogger(slog.New(slog.DiscardHandler))))
	t.Cleanup(func() { engine.Close() })
	return &rig{t, engine, admin.Handler(engine)}
}

var errDown = errors.New("down")

func (r *rig) call(name string, takes time.Duration, result error) {
	_, _ = policy.Do(r.Context(), r.engine, name, func(context.Context) (int, error) {
		time.Sleep(takes)
		return 0, result
	})
}

// play runs step ten times a second, between the samples.
func (r *rig) play(seconds int, step func(i int)) {
	for i := range 10 * seconds {
		time.Sleep(50 * time.Millisecond)
		step(i)
		time.Sleep(50 * time.Millisecond)
	}
	synctest.Wait()
}

func (r *rig) request(method, address string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, httptest.NewRequest(method, address, nil))
	return response
}

func (r *rig) report(query string) (got report) {
	r.Helper()
	body := r.request(http.MethodGet, "/?format=json&"+query).Body.Bytes()
	if err := json.Unmarshal(body, &got); err != nil {
		r.Fatalf("%v: %s", err, body)
	}
	return got
}

func TestFindingsSayWhatIsWrong(t *testing.T) {
	failEvery := func(n int) func(*rig, int) {
		return func(r *rig, i int) {
			if i%n == 0 {
				r.call("db.get", 0, errDown)
			} else {
				r.call("db.get", 0, nil)
			}
		}
	}
	succeed := func(r *rig, _ int) { r.call("db.get", 0, nil) }
	for _, c := range []struct {
		name, rule string
		step       func(*rig, int)
		want       string
	}{
		{"healthy", "", succeed, ""},
		{"one unlucky call", "", failEvery(1000), ""},
		{"errors", "", failEvery(5), "warning: db is failing 20% of calls: db.get: 10 of the last 50"},
		{"trip", "breaker: {open_for: 10s}", failEvery(1), "critical: db is failing, and its breaker is open: db.get: the breaker opened 4s ago, when 10 calls in a row failed. In the last 10 seconds 80%"},
		{"fallback", "fallback: {static: {body: '1'}}", failEvery(1), "A fallback answered 100%"},
		{"forced", "breaker: {force: open}", succeed, "warning: db is cut off by the policy"},
		{"limit", "limits: [{rate: 25/h}]", succeed, "warning: db is over its rate limit: db.get and db.other: 50% of calls were refused as rate_limited"},
		{"shadow", "mode: shadow, limits: [{rate: 25/h}]", succeed, "notice: db would refuse calls if it were enforced: db.get and db.other: only shadow mode kept 50%"},
		{"shadow pin", "mode: shadow, breaker: {force: open}", succeed, "notice: db would refuse calls if it were enforced"},
		{"turned away", "", func(r *rig, _ int) { r.call("db.get", 0, classify.As(classify.Ignored, errDown)) }, "warning: db is not serving 100% of calls"},
		{"only 4xx", "", func(r *rig, _ int) { r.call("db.get", 0, classify.As(classify.ClientError, errDown)) }, "notice: db is not serving 100% of calls"},
		{"shadow breaker", "mode: shadow", failEvery(1), "critical: db is failing"},
		{"fault", "fault: {status: 500, until: 2000-01-01T01:00:00Z}", succeed, "The policy is injecting faults"},
		{"hung", "bulkhead: {max: 2}", func(r *rig, _ int) { go r.call("db.get", 20*time.Second, nil) }, "critical: db has filled its bulkhead"},
		{"hung, and throttled", "", func(r *rig, i int) {
			go r.call("db.get", map[bool]time.Duration{true: time.Millisecond, false: 20 * time.Second}[i < 10], nil)
		}, "critical: db is overloaded, stalled or out of quota"},
		{"hung with no bound", "throttle: off", func(r *rig, i int) {
			go r.call("db.get", map[bool]time.Duration{true: time.Millisecond, false: 20 * time.Second}[i < 10], nil)
		}, "warning: db has calls piling up: db.get: 40 calls are in flight, and none has ended for 4s"},
		{"slow", "", func(r *rig, i int) {
			go r.call("db.get", map[bool]time.Duration{true: time.Millisecond, false: 500 * time.Millisecond}[i < 10], nil)
		}, "warning: db has slowed down"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, fmt.Sprintf(`outbound: {rules: [{name: cache, func: cache.*}, {name: db, func: db.*, %s}]}`, c.rule))
				r.play(5, func(i int) {
					r.call("cache.get", 0, nil)
					r.call("db.other", 0, context.Canceled)
					c.step(r, i)
				})
				got := r.report("q=db.get")
				text := r.findings()
				if !strings.Contains(text, c.want) || len(got.Findings) != min(1, len(c.want)) {
					t.Errorf("findings:\n%swant one with %q", text, c.want)
				}
				if first := r.report("").Groups[0].Name; c.want != "" && first != "db" {
					t.Errorf("%s is listed first", first)
				}
				time.Sleep(time.Minute)
			})
		})
	}
}

// findings gives a line for each.
func (r *rig) findings() (text string) {
	for _, f := range r.report("").Findings {
		text += f.Severity + ": " + f.Title + ": " + f.Detail + "\n"
	}
	return text
}

func (r *rig) apply(text string) {
	if err := r.engine.Apply(must(policy.Parse([]byte(text)))); err != nil {
		r.Fatal(err)
	}
}

func TestWhatHasEndedIsNotToldAsIfItStood(t *testing.T) {
	const ended = "notice: db was refusing calls, and has stopped: db.get: in the last 10 seconds 100% of calls were refused as "
	for before, want := range map[string]string{
		`breaker: {force: open}`:                                         ended + "breaker_open.\n",
		`switch: reviews`:                                                ended + "switched_off.\n",
		`mode: shadow, limits: [{rate: 1/h}]`:                            "",
		`mode: shadow, breaker: {force: open}`:                           "",
		`breaker: off, fault: {drop: true, until: 2100-01-01T00:00:00Z}`: "The policy was injecting faults here, and has stopped.\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, `{switches: {reviews: off}, outbound: {rules: [{name: db, func: db.*, `+before+`}]}}`)
			r.play(3, func(int) { r.call("db.get", 0, nil) })
			r.apply(`{switches: {reviews: on}, outbound: {rules: [{name: db, func: db.*, switch: reviews}]}}`)
			if got := r.findings(); !strings.HasSuffix(got, want) || strings.Count(got, "\n") != min(1, len(want)) {
				t.Errorf("after %s: got %q, want %q", before, got, want)
			}
		})
	}
}

func TestEachReasonHasItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `outbound: {rules: [{name: db, func: db.*, limits: [{rate: 8/h}], bulkhead: {max: 1}}]}`)
		go r.call("db.get", time.Second, nil)
		synctest.Wait()
		for range 5 {
			r.call("db.get", 0, nil)
		}
		time.Sleep(2 * time.Second)
		for range 14 {
			r.call("db.get", 0, nil)
		}
		const want = "warning: db is over its rate limit and has filled its bulkhead: db.get: 35% of calls were refused as rate_limited and 25% as bulkhead_full. The limit is 8/h per method.\n"
		if got := r.findings(); got != want {
			t.Errorf("got %s", got)
		}
	})
}

func TestFailuresShowWhileABreakerRampsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `outbound: {rules: [{name: db, func: db.*, breaker: {open_for: 10s, ramp_up: 1m, failure_ratio: 90%}}]}`)
		r.play(2, func(int) { r.call("db.get", 0, errDown) })
		for r.engine.Status().Routes[0].Breaker != policy.StateRamping {
			r.play(1, func(int) { r.call("db.get", 0, nil) })
		}
		sent := 0
		r.play(12, func(int) {
			for range 10 {
				_, _ = policy.Do(t.Context(), r.engine, "db.get", func(context.Context) (int, error) {
					sent++
					return 0, map[bool]error{true: errDown}[sent%10 >= 7]
				})
			}
		})
		if got := r.findings(); !regexp.MustCompile(`^warning: db is failing [23]\d% of calls: .* letting traffic back`).MatchString(got) {
			t.Errorf("got %s", got)
		}
	})
}

func TestWhateverAltersProtectionIsListedBeforeAnyCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `
inbound:
  defaults: {mode: shadow}
  rules: [{name: health, http: /healthz, exempt: true}, {name: pages, http: /}]
outbound:
  rules:
    - {name: mail, func: mail, breaker: {force: open}, mode: shadow}
    - {name: db, func: db.*, limits: [{rate: 1/s}], fault: {delay: 2s, status: 503, ratio: 10%, until: 2000-01-01T01:00:00Z}}
overrides:
  - {until: 2000-01-01T01:00:00Z, scale_limits: 50%}
  - {name: sale, from: 2000-01-01T01:00:00Z, until: 2000-01-02T00:00:00Z, rules: [db], scale_limits: 2}`)
		const lasting = "{mail has its breaker pinned open } {mail is in shadow mode } {By default, an inbound rule is in shadow mode } {Inbound health is exempt }]"
		for _, timed := range []string{
			"[{Override number 1 scales every limit to 50% until 2000-01-01 01:00:00 UTC} " +
				"{db gets a delay of 2s and status 503 injected into 10% of calls until 2000-01-01 01:00:00 UTC} ",
			"[{Override sale scales the limits of db to 200% until 2000-01-02 00:00:00 UTC} ",
		} {
			if got := fmt.Sprint(r.report("").Alterations); got != timed+lasting {
				t.Errorf("got  %s\nwant %s", got, timed+lasting)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestARefusedPolicyIsShownUntilAGoodOneComes(t *testing.T) {
	r := newRig(t, `service: shop`)
	err := r.engine.Apply(policy.Config{Version: 99})
	if got := r.report(""); len(got.Findings) != 1 || !strings.Contains(got.Findings[0].Detail, err.Error()) || !strings.Contains(got.PolicyText, "shop") {
		t.Errorf("got %+v", got)
	}
	_ = r.engine.Apply(policy.Config{Service: "store"})
	if got := r.report(""); len(got.Findings) != 0 || !strings.Contains(got.PolicyText, "store") {
		t.Errorf("got %+v", got)
	}
}

func TestTiersThatAreCredentialsAreHidden(t *testing.T) {
	r := newRig(t, `inbound: {limits: [
		{rate: 1/s, tier: "header:Subscription-Key", tiers: {sk_live_1: {rate: 77/s}}},
		{rate: 1/s, tier: "header:X-Plan", tiers: {gold: {rate: 9/s}}}]}`)
	if text := r.report("").PolicyText; strings.Contains(text, "sk_live_1") || !strings.Contains(text, "77/s") || !strings.Contains(text, "gold") {
		t.Errorf("got\n%s", text)
	}
	if _, kept := r.engine.Config().Inbound.Limits[0].Tiers["sk_live_1"]; !kept {
		t.Error("the engine's own policy was changed")
	}
}

func TestHistoryIsThereBeforeAnyoneLooksAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `outbound: {defaults: {breaker: off, limits: [{rate: 40/s}]}}`)
		r.play(200, func(int) { r.call("a", 0, nil) })
		r.play(20, func(int) { r.call("a", 0, nil); r.call("a", 0, errDown) })
		got := r.report("")
		group := got.Groups[0]
		if len(got.Times) != 180 || got.Times[179] != time.Now().UnixMilli() {
			t.Fatalf("%d samples, ending at %d", len(got.Times), got.Times[len(got.Times)-1])
		}
		want := map[string][]float64{
			"ok":     slices.Repeat([]float64{10}, 180),
			"errors": append(make([]float64, 160), slices.Repeat([]float64{10}, 20)...),
		}
		for name, series := range want {
			if !slices.Equal(group.Series[name], series) || group.PerSecond[name] != 10 {
				t.Errorf("%s is %v a second, after %v", name, group.PerSecond[name], group.Series[name])
			}
		}
		if limit := group.Methods[0].Limits[0]; limit.Used != 20 || limit.PerSecond != 40 {
			t.Errorf("the limit is %+v", limit)
		}
		r.engine.Close()
		if !r.report("").Closed {
			t.Error("a closed engine looks alive")
		}
	})
}

func TestOneDeadMethodStandsOutAmongThousands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `outbound: {rules: [{name: api, func: api.*, breaker: off}]}`)
		r.play(15, func(i int) {
			for m := range 200 {
				r.call(fmt.Sprint("api.m", i%10*200+m), 0, nil)
			}
			if i%10 == 0 {
				r.call("api.z", 0, errDown)
			}
		})
		got := r.report("methods=3")
		if methods := got.Groups[0].Methods; got.MethodCount != 2001 || len(methods) != 3 || methods[0].Name != "api.z" || len(got.Findings) != 1 {
			t.Errorf("%d methods, led by %+v; findings %v", got.MethodCount, methods, got.Findings)
		}
		if series := got.Groups[0].Series; !got.Trimmed || series["ok"][0] != 999 || series["errors"][0] != 1 || series["ok"][14] != 2000 {
			t.Errorf("old samples should keep 1,000 methods, the failing one among them: %v", series)
		}
		for query, want := range map[string]int{"q=M199": 11, "q=%22api.m199%22": 1, "q=outbound+.z": 1, "q=nothing": 0} {
			if got := r.report(query); got.MethodCount != want || len(got.Findings) != 1 {
				t.Errorf("%s: %d methods and %d findings, want %d and 1", query, got.MethodCount, len(got.Findings), want)
			}
		}
	})
}

func TestThePolicyIsShownAsItCouldBeWritten(t *testing.T) {
	for _, text := range []string{`{}`, string(must(os.ReadFile("testdata/policy.yaml")))} {
		r := newRig(t, text)
		shown := r.report("").PolicyText
		if again, err := policy.Parse([]byte(shown)); err != nil || !bytes.Equal(must(json.Marshal(again)), must(json.Marshal(r.engine.Config()))) {
			t.Errorf("this does not read back as the policy in force (%v):\n%s", err, shown)
		}
	}
}

func TestRequestsThatMakeNoSenseAreRefused(t *testing.T) {
	r := newRig(t, `{}`)
	for _, c := range []struct {
		method, address string
		status          int
		says            string
	}{
		{http.MethodPost, "/", http.StatusMethodNotAllowed, "only reads"},
		{http.MethodGet, "/?format=xml", http.StatusBadRequest, "format=json"},
		{http.MethodGet, "/?format=json&groups=-1", http.StatusBadRequest, "groups"},
		{http.MethodGet, "/?format=json&methods=many", http.StatusBadRequest, "methods"},
		{http.MethodGet, "/?format=json&groups=0&methods=0&q=%22", http.StatusOK, `"groups":[]`},
	} {
		if got := r.request(c.method, c.address); got.Code != c.status || !strings.Contains(got.Body.String(), c.says) {
			t.Errorf("%s %s: %d %s", c.method, c.address, got.Code, got.Body)
		}
	}
}

func TestARenameReplaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `{service: shop, outbound: {rules: [{name: db, func: db.*, breaker: off}]}}`)
		r.play(5, func(int) { r.call("db.get", 0, errDown) })
		r.play(15, func(int) { r.call("db.get", 0, nil) })
		before := r.report("").Groups[0]
		r.apply(`{service: store, outbound: {rules: [{name: database, func: db.*, breaker: off}]}}`)
		after := r.report("").Groups[0]
		if got := r.findings(); got != "" || after.Name != "database" || !reflect.DeepEqual(after.Series, before.Series) || after.PerSecond["errors"] != 0 {
			t.Errorf("%s\nbefore: %+v\nafter: %+v", got, before, after)
		}
	})
}
