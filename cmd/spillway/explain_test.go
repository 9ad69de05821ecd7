package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
	"github.com/spillway/spillway/cmd/spillway/internal/explain"
	"github.com/spillway/spillway/policy"
)

func explained(t *testing.T, args ...string) (matches []explain.Match) {
	t.Helper()
	got := spillway(t, append([]string{"explain", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(got.stdout), &matches); err != nil || got.status != exitFine {
		t.Fatalf("%q: got %+v", args, got)
	}
	return matches
}

func TestExplainFindsTheRule(t *testing.T) {
	for call, want := range map[string]string{
		"GET /products/42":          "inbound detail",
		"/products/42/reviews?a=b":  "inbound reviews",
		"post /orders":              "inbound checkout",
		"DELETE /orders":            "inbound default",
		"/healthz":                  "inbound probes exempt",
		"--outbound /products/42":   "outbound default",
		"other.example/products/42": "outbound default",
		"shop.Reports/Export":       "inbound exports",
		"/shop.Catalog/Get":         "outbound catalog",
		"shop.Other/Get":            "inbound default outbound default",
		"db.product":                "outbound database",

		"GET https://Prices.example.com:8443/v1/prices/1": "outbound prices",
		"--inbound https://shop.example/products/42":      "inbound detail",
		"--inbound grpc.health.v1.Health/Check":           "inbound default exempt",
	} {
		var got []string
		for _, m := range explained(t, append([]string{examplePolicyPath}, strings.Fields(call)...)...) {
			if got = append(got, string(m.Direction), m.Rule); m.Exempt {
				got = append(got, "exempt")
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}

func TestExplainTakesACallForWhatARuleNames(t *testing.T) {
	path := servicePolicies(t, "outbound: {rules: [{func: db/users.get}, {grpc: shop.catalog/get}, {http: GET api.example.com/}]}")[0]
	for call, want := range map[string]policy.Protocol{"db/users.get": policy.Func, "shop.catalog/get": policy.GRPC, "GET api.example.com": policy.HTTP} {
		if m := explained(t, path, call)[0]; m.Protocol != want || m.Pattern == "" {
			t.Errorf("%s: got %+v", call, m)
		}
	}
}

func TestExplainSaysWhereSettingsComeFrom(t *testing.T) {
	path := servicePolicies(t, `switches: {s: off}
outbound:
  defaults:
    retry: {attempts: 5, backoff: 1ms}
    breaker: off
    hedge: on
    limits:
      - rate: 10/s
        tier: header:Plan
        tiers:
          a.b: {rate: 50/s}
  rules:
    - {func: other, bulkhead: {pool: p, max: 7}}
    - func: db.*
      retry: {attempts: 2}
      hedge: off
      bulkhead: {pool: p}
      switch: s
      timeout: off
      fallback: {static: {body: "{\n}"}}
overrides: {until: 2999-01-01T00:00:00Z, scale_limits: 2}`)[0]
	var got []string
	for _, s := range explained(t, path, "db.x")[0].Settings {
		got = append(got, fmt.Sprint(s.Key, "=", s.Value, " ", s.Source, " ", s.Line))
	}
	for _, want := range []string{
		"retry.attempts=2 written 16", "retry.backoff=1ms inherited 5", "retry.max_backoff=1s default 0",
		"breaker=off inherited 6", "hedge=off written 17", "fault=off default 0", "timeout=off written 20",
		"limits[0].rate=10/s inherited 9", "limits[0].burst=10 default 0", `limits[0].tiers["a.b"].rate=50/s inherited 12`,
		"bulkhead.max=7 written 14", "switches.s=off written 2", `fallback.static.body="{\n}" written 21`,
		"overrides[0].scale_limits=200% now, until 2999-01-01T00:00:00Z written 22",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, strings.Join(got, "\n"))
		}
	}
	text := strings.Join(strings.Fields(spillway(t, "explain", path, "db.x").stdout), " ")
	if !strings.Contains(text, `matches rule "db.*"`) || !strings.Contains(text, "retry.backoff 1ms written in defaults, line 5") {
		t.Errorf("got %s", text)
	}
}

func TestExplainRefusesBadInput(t *testing.T) {
	for want, args := range map[string][]string{
		"the call is empty":    {examplePolicyPath, " "},
		"not an HTTP request":  {examplePolicyPath, "GET /%zz"},
		"a.yaml:2: nonsense: ": {servicePolicies(t, "nonsense: 1")[0], "db.x"},
	} {
		if got := spillway(t, append([]string{"explain"}, args...)...); got.status != exitUsage || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got %+v", args, got)
		}
	}
}

// Whatever mix of keys validation lets through, the commands can read it, and
// a setting that explain calls written is on the line that it names.
func TestRandomPolicies(t *testing.T) {
	choices := [][]string{
		{"timeout: 1s", "timeout: off"}, {"attempt_timeout: 400ms", "attempt_timeout: off"}, {"exempt: true", "exempt: false"},
		{"retry: off", "retry: on", "retry: {attempts: 5, budget: off}", "retry: {backoff: 0}"},
		{"breaker: off", "breaker: {slow_call: 2s, force: off}", "breaker: {slow_ratio: off}"}, {"hedge: off", "hedge: on", "hedge: {after: 2s}"},
		{"bulkhead: off", "bulkhead: {pool: p}", "bulkhead: {pool: p, max: 2}", "bulkhead: {max: 2, pool: off}"},
		{"limits: off", "limits: {rate: 5/s}", "limits: [{rate: 1/s, tier: rule, tiers: {a: {rate: 2/s}}}, {rate: 9/m}]"},
		{"fallback: off", "fallback: on", "fallback: {stale: off, static: on}", "fallback: {queue: {keep: []}, static: off}"},
		{"results: {}", "results: {ignore: 500}", "results: {failure: 500}"}, {"service: a"}, {"priority: low"},
		{"fault: off", "fault: {delay: 0}", "fault: {drop: on, until: 2020-01-01Z}"},
	}
	r := rand.New(rand.NewPCG(5, 6))
	settings := func() (text string) {
		for _, choice := range choices {
			if r.IntN(3) == 0 {
				text += "\n      " + choice[r.IntN(len(choice))]
			}
		}
		return text
	}
	valid := 0
	for range 600 {
		text := "inbound: {defaults: {timeout: 1s, priority: critical}}\noutbound:\n  defaults:\n      cost: 1" + settings() +
			"\n  rules:\n    - func: db" + settings() + "\n    - http: /a" + settings()
		cfg, err := policy.Parse([]byte(text))
		if err != nil {
			continue
		}
		valid++
		cfg.Service = "a"
		check.Files([]check.File{{Config: cfg}}, time.Now())
		matches, err := explain.Call(cfg, "db", "", time.Now())
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range matches[0].Settings {
			key := s.Key[:strings.IndexAny(s.Key+".", ".[")]
			if s.Source != explain.Default && !strings.Contains(strings.Split(text, "\n")[s.Line-1], " "+key+":") {
				t.Fatalf("%+v in\n%s", s, text)
			}
		}
	}
	if valid < 100 {
		t.Errorf("only %d policies were valid", valid)
	}
}
