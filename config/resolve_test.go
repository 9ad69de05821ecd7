package config_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
)

func resolvedRule(t *testing.T, defaults, own string) config.Rule {
	t.Helper()
	text := fmt.Sprintf("switches: {s: on}\noutbound: {defaults: {%s}, rules: [{http: /a, %s}]}", defaults, own)
	return parsedPolicy(t, text).Resolved().Outbound.Rules[0]
}

func TestResolvedDefaults(t *testing.T) {
	got := config.Config{}.Resolved()
	in := config.Rule{Name: "default", Mode: config.Enforce, Cost: 1, Shed: config.On, Throttle: config.Off}
	out := config.Rule{
		Name: "default", Mode: config.Enforce, Cost: 1, Shed: config.Off, Throttle: config.On,
		Retry: &config.Retry{Attempts: 3, Backoff: 25 * time.Millisecond, MaxBackoff: time.Second, Budget: config.Auto},
		Breaker: &config.Breaker{
			PerEndpoint: config.On, Window: 10 * time.Second, MinCalls: 20, ConsecutiveFailures: config.Auto, SlowRatio: 0.5,
			OpenFor: config.Auto, MaxOpenFor: time.Minute, Probes: 1, RampUp: config.Auto,
		},
	}
	want := config.Config{
		Version: 1, Trust: config.Trust{Header: "X-Forwarded-For"}, Cluster: config.Cluster{OnFailure: config.ShareRate, Instances: 1},
		Inbound: config.Section{Defaults: in, FairBy: []config.Key{config.PerCaller}}, Outbound: config.Section{Defaults: out},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", dumped(t, got), dumped(t, want))
	}
}

// Each case is a section's defaults, a rule, and a lone rule that means the same.
func TestInheritance(t *testing.T) {
	const until = "until: 2030-01-01T00:00:00Z"
	for _, c := range [][3]string{
		{"retry: {attempts: 5, backoff: 1ms}", "retry: {attempts: 2}", "retry: {attempts: 2, backoff: 1ms}"},
		{"retry: {attempts: 5, budget: 20%}", "retry: off", "retry: {attempts: 1, budget: 20%}"},
		{"retry: off", "", "retry: {attempts: 1}"},
		{"retry: off", "retry: on", ""},
		{"breaker: off", "breaker: {probes: 1}", "breaker: {probes: 1}"},
		{"breaker: off", "", "breaker: off"},
		{"breaker: {open_for: 2s}", "breaker: {open_for: 2m}", "breaker: {open_for: 2m, max_open_for: 2m, ramp_up: 1m}"},
		{"", "breaker: {max_open_for: 4s}", "breaker: {open_for: auto, max_open_for: 4s, ramp_up: auto, probes: 1}"},
		{"breaker: {open_for: 2s, consecutive_failures: 3}", "breaker: {open_for: auto, consecutive_failures: Auto}", ""},
		{"breaker: {min_calls: 5}", "", "breaker: {min_calls: 5, failure_ratio: 50%}"},
		{"", "breaker: {consecutive_failures: off}", "breaker: {consecutive_failures: off, failure_ratio: 50%}"},
		{"breaker: {force: open, slow_call: 1s, failure_count: 3}", "breaker: {force: off, slow_call: off, failure_count: off}", ""},
		{"limits: [{rate: 1/s}], hedge: on, bulkhead: {max: 1}, fallback: {stale: 1m}, switch: s, message_rate: 1/s, attempt_timeout: 1s",
			"hedge: off, bulkhead: off, fallback: {stale: off}, switch: off, message_rate: off, attempt_timeout: off, limits: [{rate: 2/s}]", "limits: [{rate: 2/s}]"},
		{"bulkhead: {max: 3, pool: p}", "bulkhead: {pool: off}", "bulkhead: {max: 3}"},
		{"fallback: {stale: 1m, static: {status: 503, body: '{}'}}", "fallback: {static: {body: sorry}}", "fallback: {stale: 1m, static: {status: 503, body: sorry, content_type: text/plain}}"},
		{"fallback: {queue: on}", "", "fallback: {queue: {name: /a, max: 100000, expires: 24h}}"},
		{"results: {failure: [404, 409], retry: 500}", "results: {success: 404}", "results: {success: 404, failure: 409, retry: 500}"},
		{"fault: {drop: true, " + until + "}", "fault: {status: 503}", "fault: {status: 503, ratio: 100%, " + until + "}"},
		{"hedge: on", "", "hedge: {after: p95}"},
		{"", "limits: {rate: 0.5/s}", "limits: {rate: 0.5/s, burst: 1, algorithm: token_bucket, per: method, scope: local}"},
		{"", "limits: {rate: 500/s, algorithm: leaky_bucket}", "limits: {rate: 500/s, algorithm: leaky_bucket, burst: 1, max_wait: 100ms}"},
		{"", "limits: {rate: 2/s, algorithm: leaky_bucket}", "limits: {rate: 2/s, algorithm: leaky_bucket, max_wait: 1s}"},
	} {
		if got, want := dumped(t, resolvedRule(t, c[0], c[1])), dumped(t, resolvedRule(t, "", c[2])); got != want {
			t.Errorf("%s under %s:\ngot  %s\nwant %s", c[1], c[0], got, want)
		}
	}
}

func TestWhatIsOffStaysOff(t *testing.T) {
	r := resolvedRule(t, "timeout: 1s, limits: {rate: 1/s}", "timeout: off, limits: [], retry: {backoff: 0, budget: off}, breaker: {ramp_up: 0s, failure_ratio: off}")
	if r.Timeout != config.Off || len(r.Limits) != 0 || r.Retry.Backoff != 0 || r.Retry.Budget != config.Off || r.Breaker.RampUp != 0 || r.Breaker.FailureRatio != 0 {
		t.Errorf("got %s", dumped(t, r))
	}
	if r := resolvedRule(t, "", "limits: {rate: 5/s, algorithm: leaky_bucket, max_wait: 0}"); r.Limits[0].MaxWait != 0 {
		t.Errorf("max_wait: 0 became %v", r.Limits[0].MaxWait)
	}
}

func TestAPoolHasOneSize(t *testing.T) {
	rules := parsedPolicy(t, `inbound:
  defaults: {bulkhead: {max: 5}}
  rules:
    - {http: /a, bulkhead: {pool: p}}
    - {http: /b, bulkhead: {pool: p, max: 20}}
    - {http: /c, bulkhead: {pool: q}}`).Resolved().Inbound.Rules
	if a, c := rules[0].Bulkhead.Max, rules[2].Bulkhead.Max; a != 20 || c != 5 {
		t.Errorf("got %d and %d, want 20 and 5", a, c)
	}
}

// everyKeySet gives each value below v something that is no default.
func everyKeySet(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		everyKeySet(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		everyKeySet(v.Index(0))
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Unix(7, 0)))
			return
		}
		for field, value := range v.Fields() {
			if field.Name != "Off" {
				everyKeySet(value)
			}
		}
	case reflect.String:
		v.SetString("seven")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(7)
	case reflect.Int, reflect.Int8, reflect.Int64:
		v.SetInt(7)
	}
}

// A key added to Rule and forgotten in the resolver fails here.
func TestEveryKeyIsInherited(t *testing.T) {
	var all config.Rule
	everyKeySet(reflect.ValueOf(&all).Elem())
	all.Name, all.HTTP, all.GRPC, all.Func = "", nil, nil, nil
	section := config.Section{Defaults: all, Rules: []config.Rule{{}}}
	resolved := config.Config{Inbound: section, Outbound: section}.Resolved()
	got := resolved.Outbound.Rules[0]
	got.Name, got.Shed = "", resolved.Inbound.Rules[0].Shed
	if !reflect.DeepEqual(got, all) {
		t.Errorf("got  %s\nwant %s", dumped(t, got), dumped(t, all))
	}
}

func TestResolvedSharesNothing(t *testing.T) {
	cfg := parsedPolicy(t, strings.Replace(examplePolicyText(t), "    retry: {", "    results: {ignore: 500}\n    retry: {", 1))
	before := dumped(t, cfg)
	r := cfg.Resolved()
	r.Switches["reviews"] = false
	r.Trust.Peers[0] = r.Trust.Proxies[0]
	r.Overrides[0].Rules[0] = "changed"
	r.Inbound.Rules[0].HTTP[0] = "changed"
	r.Inbound.Rules[0].Limits[0].Per[0] = "changed"
	r.Inbound.Rules[3].Limits[0].Tiers["billing"] = config.Tier{}
	r.Outbound.Rules[1].Fallback.Static.Body = "changed"
	r.Outbound.Rules[1].Results.Ignore[0] = classify.OK
	r.Outbound.Defaults.Retry.Attempts = 9
	if dumped(t, cfg) != before {
		t.Error("changing the copy changed the original")
	}
}

func TestValuesPrintAsWritten(t *testing.T) {
	for want, value := range map[string]fmt.Stringer{
		"100/s":    config.Rate{Count: 100, Per: time.Second},
		"0.5/10s":  config.Rate{Count: 0.5, Per: 10 * time.Second},
		"5/10m":    config.Rate{Count: 5, Per: 10 * time.Minute},
		"5/h":      config.Rate{Count: 5, Per: time.Hour},
		"5/1m30s":  config.Rate{Count: 5, Per: 90 * time.Second},
		"7%":       config.Ratio(0.07),
		"p99.9":    config.Delay{Percentile: 0.999},
		"critical": config.Critical,
	} {
		if got := value.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { config.ParsePriority("Critical") }); n != 0 {
		t.Errorf("ParsePriority allocates %v times", n)
	}
}
