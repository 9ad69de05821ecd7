package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway/cmd/spillway/internal/explain"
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
		"only outbound calls":  {"--inbound", examplePolicyPath, "db.x"},
		"not an HTTP request":  {examplePolicyPath, "GET /%zz"},
		"a.yaml:2: nonsense: ": {servicePolicies(t, "nonsense: 1")[0], "db.x"},
	} {
		if got := spillway(t, append([]string{"explain"}, args...)...); got.status != exitUsage || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got %+v", args, got)
		}
	}
}
