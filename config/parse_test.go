package config_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/policy"
)

func examplePolicyText(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parsedPolicy(t testing.TB, text string) config.Config {
	t.Helper()
	cfg, err := config.ParseFile("p.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%.2000s", err, text)
	}
	return cfg
}

// dumped is a value's exported content, for comparing.
func dumped(t testing.TB, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func problemsOf(t testing.TB, text string) []config.Problem {
	t.Helper()
	_, err := config.ParseFile("p.yaml", []byte(text))
	invalid, ok := errors.AsType[*config.Error](err)
	if !ok {
		t.Fatalf("got %v, want an Error for:\n%.500s", err, text)
	}
	return invalid.Problems
}

func TestParseExample(t *testing.T) {
	cfg := parsedPolicy(t, examplePolicyText(t))
	perSecond := func(n float64) config.Rate { return config.Rate{Count: n, Per: time.Second} }
	for i, c := range [][2]any{
		{cfg.Trust.Peers, []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}},
		{cfg.Switches, map[string]bool{"reviews": true}},
		{cfg.Inbound.Limits, []config.Limit{{Rate: perSecond(5000), Scope: config.ClusterWide}}},
		{cfg.Inbound.Rules[0], config.Rule{
			Name: "detail", HTTP: []string{"GET /products/{id}"}, Timeout: time.Second, Priority: config.High,
			Limits: []config.Limit{
				{Rate: perSecond(20), Burst: 40, Per: []config.Key{config.PerIP}},
				{Rate: perSecond(500), Algorithm: config.LeakyBucket, MaxWait: 50 * time.Millisecond, WarmUp: 10 * time.Second},
			},
		}},
		{cfg.Inbound.Rules[1].Limits[0].Per, []config.Key{"header:X-User-Id"}},
		{cfg.Inbound.Rules[3].Limits[0].Tiers, map[string]config.Tier{"billing": {Rate: perSecond(50)}}},
		{cfg.Outbound.Rules[0].Breaker.FailureRatio, config.Ratio(0.3)},
		{cfg.Outbound.Rules[1].Hedge, &config.Hedge{After: config.Delay{Percentile: 0.95}}},
		{cfg.Outbound.Rules[2], config.Rule{
			Name: "database", Func: []string{"db.*"}, Idempotent: config.On, Retry: &config.Retry{Off: true},
			Fault: &config.Fault{Delay: 2 * time.Second, Ratio: 0.1, Until: time.Date(2027, 3, 1, 10, 5, 0, 0, time.UTC)},
		}},
		{cfg.Overrides[0].From.UTC(), time.Date(2027, 2, 28, 16, 0, 0, 0, time.UTC)},
		{cfg.Overrides[0].ScaleLimits, config.Ratio(1.5)},
		{cfg.Locate("outbound.rules[0].breaker.slow_call").Line, 66},
		{cfg.Locate("outbound.rules[0].hedge.after").Line, 54},
	} {
		if !reflect.DeepEqual(c[0], c[1]) {
			t.Errorf("%d: got %+v, want %+v", i, c[0], c[1])
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := examplePolicyText(t)
	var tree any
	if err := yaml.Unmarshal([]byte(clean), &tree); err != nil {
		t.Fatal(err)
	}
	tabbed, _ := json.MarshalIndent(tree, "", "\t")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":              "\ufeff" + clean,
		"UTF-16":           string(wide),
		"markers":          "---\n" + clean + "...\n",
		"empty documents":  "---\n# a heading\n---\n" + clean + "---\n",
		"trailing spaces":  strings.ReplaceAll(clean, "\n", "  \n"),
		"no final newline": strings.TrimSpace(clean),
		"JSON":             dumped(t, tree),
		"JSON with tabs":   "\ufeff" + strings.ReplaceAll(string(tabbed), "\n", "\r\n"),
		"JSON from PHP":    strings.ReplaceAll(dumped(t, tree), "/", `\/`),
	} {
		if dumped(t, parsedPolicy(t, text)) != dumped(t, parsedPolicy(t, clean)) {
			t.Errorf("%s reads differently", name)
		}
	}
	if got := parsedPolicy(t, `{"service": "\ud83d\ude00 \\/ \\ud83d"}`).Service; got != `😀 \/ \ud83d` {
		t.Errorf("JSON escapes gave %q", got)
	}
}

func TestSpellings(t *testing.T) {
	for template, spellings := range map[string][]string{
		"limits: [{rate: %s}]":                    {"100/s", "100 / s", "100r/s", "100 req/sec", "100 per second", "100rps", "1e2/S", "100/1s", "100/1000ms", `"100/s"`},
		"limits: {rate: %s}":                      {"6000/m", "6000/min", "6_000 / minute", "6000/60s", "6000 RPM"},
		"limits: %s":                              {"[]", "off"},
		"limits: [{rate: 1/s, algorithm: %s}]":    {"leaky_bucket", "Leaky-Bucket", "leaky bucket"},
		"limits: [{rate: 1/s, per: %s}]":          {`["header:X-A"]`, "header:X-A", `"Header: X-A"`},
		"limits: [{rate: 1/s, max_wait: %s}]":     {"off", "0", "0s"},
		"limits: [{rate: 1/s, burst: %s}]":        {"10", "010", "10.0", `"10"`, "1e1"},
		"timeout: %s":                             {"90s", "1m30s", "1.5m", "1 min 30 sec", "90000MS", "90\u00a0s"},
		"retry: %s":                               {"off", "OFF", "false", "False", "no", `"off"`},
		"hedge: %s":                               {"{}", "on", "true"},
		"hedge: {after: %s}":                      {"p99.9", "P99.90"},
		"idempotent: %s":                          {"true", "on", "YES"},
		"priority: %s":                            {"high", "HIGH"},
		"breaker: {failure_ratio: %s}":            {"0.3", "30%", "30 %", ".3", "30.0%"},
		"breaker: {slow_ratio: %s}":               {"0.999", "99.9%"},
		"breaker: {force: %s}":                    {"off", "false"},
		"results: {ignore: %s}":                   {"[NOT_FOUND]", "NotFound", "[not_found]"},
		"fault: {drop: true, until: %s}":          {"2030-03-01T10:00:00Z", "2030-03-01 10:00:00Z", "2030-03-01 10:00 UTC", "2030-03-01T10:00:00+00:00"},
		"fallback: {stale: 1m, static: %s}":       {"null", "~"},
		"fallback: {queue: {expires: %s}}":        {"24h", "1d"},
		"fallback: {static: {body: %s}}":          {`"12"`, "12"},
		"retry: {attempts: 2, backoff: %s}":       {"off", "0ms"},
		"breaker: {consecutive_failures: %s}":     {"off", "false"},
		"message_rate: %s":                        {"off", "false"},
		"breaker: {open_for: 1s, ramp_up: %s}":    {"off", "0s"},
		"limits: [{rate: 1/s, scope: %s}]":        {"cluster", "Cluster"},
		"retry: {attempts: 2, max_backoff: %s}":   {"500ms", "0.5s", ".5s"},
		"fault: {status: %s, until: 2030-03-01Z}": {"503", `"503"`},
	} {
		read := func(value string) string {
			return dumped(t, parsedPolicy(t, "outbound:\n  defaults:\n    "+fmt.Sprintf(template, value)))
		}
		for _, spelling := range spellings[1:] {
			if read(spelling) != read(spellings[0]) {
				t.Errorf("%s: %s reads unlike %s", template, spelling, spellings[0])
			}
		}
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	got := parsedPolicy(t, `
x-quick: &quick {timeout: 1s, priority: high}
x-slow: &slow {timeout: 9s, cost: 2}
inbound:
  rules:
    # none yet
outbound:
  rules:
    - &a {func: a, <<: [*quick, *slow]}
    - {<<: *a, func: b, priority: low}
`)
	want := []config.Rule{
		{Func: []string{"a"}, Timeout: time.Second, Priority: config.High, Cost: 2},
		{Func: []string{"b"}, Timeout: time.Second, Priority: config.Low, Cost: 2},
	}
	if !reflect.DeepEqual(got.Outbound.Rules, want) {
		t.Errorf("got %+v", got.Outbound.Rules)
	}
	if line := got.Locate("outbound.rules[1].cost").Line; line != 3 {
		t.Errorf("a merged key is on line %d, want its anchor's, 3", line)
	}
}

// Each faulty rule gives one problem: on its line, at its key, with advice.
func TestFaultyRules(t *testing.T) {
	const until = "until: 2030-01-01T00:00:00Z"
	for _, c := range [][4]string{
		{"out http", "timout: 1s", "timout", `did you mean "timeout"`},
		{"out http", "zzzzzz: 1", "zzzzzz", "write one of: name, http"},
		{"out http", "retry: {maxBackoff: 1s}", "retry.maxBackoff", `did you mean "max_backoff"`},
		{"out http", "limits: [{rat: 1/s}]", "limits[0].rat", `did you mean "rate"`},
		{"out http", "retry: {attempts:3}", `retry["attempts:3"]`, "space after the colon"},
		{"out http", "timeout: 500", "timeout", "write 500ms or 500s"},
		{"out http", "timeout: 0", "timeout", "write off"},
		{"out http", "timeout: -1ns", "timeout", "has a sign"},
		{"out http", "timeout: 1,5s", "timeout", "comma"},
		{"out http", "timeout: 5M", "timeout", "not a duration"},
		{"out http", "timeout: 99999999999h", "timeout", "the most is 366d"},
		{"out http", "timeout: [1s]", "timeout", "takes one value"},
		{"out http", "timeout:", "timeout", "has no value"},
		{"out http", "hedge:", "hedge", "has no value"},
		{"out http", "retry: 3", "retry", "takes off, or a mapping with the keys attempts"},
		{"out http", "retry: {attempts: 0}", "retry.attempts", "above zero"},
		{"out http", "retry: {attempts: -1}", "retry.attempts", "has a sign"},
		{"out http", "retry: {attempts: 2.5}", "retry.attempts", "whole number"},
		{"out http", "retry: {attempts: 101}", "retry.attempts", "at most 100"},
		{"out http", "retry: {attempts: off}", "retry.attempts", "cannot be turned off"},
		{"out http", "retry: {attempts: 2, attempts: 3}", "retry.attempts", "already set on line 4"},
		{"out http", "retry: {budget: 0%}", "retry.budget", "`retry: off`"},
		{"out http", "retry: {backoff: 2s, max_backoff: 1s}", "retry.max_backoff", "shorter than backoff"},
		{"out http", "breaker: {failure_ratio: 30}", "breaker.failure_ratio", "write 30%"},
		{"out http", "breaker: {failure_ratio: 130%}", "breaker.failure_ratio", "at most 100%"},
		{"out http", "breaker: {min_calls: 1.000}", "breaker.min_calls", "decimals or thousands"},
		{"out http", "breaker: {open_for: 2m, max_open_for: 1m}", "breaker.max_open_for", "shorter than open_for"},
		{"out http", "breaker: {force: shut}", "breaker.force", "open, closed, off"},
		{"out http", "hedge: {after: p100}", "hedge.after", "below p100"},
		{"out http", "hedge: {after: 95%}", "hedge.after", "such as p95"},
		{"out http", "priority: urgent", "priority", "critical, high, normal, low"},
		{"out http", "mode: shadw", "mode", `did you mean "shadow"`},
		{"out http", "collapse: maybe", "collapse", "neither on nor off"},
		{"out http", "switch: reviews", "switch", "no switch is named"},
		{"out http", "name: default", "name", "section's defaults"},
		{"out http", `name: "a\nb"`, "name", "one line"},
		{"out http", "grpc: a.B/C", "http", "only one of"},
		{"out http", "shed: off", "shed", "only to inbound"},
		{"out http", "message_rate: 5/s", "message_rate", "gRPC streams only"},
		{"out http", "limits: [{burst: 5}]", "limits[0].rate", "is required"},
		{"out http", "limits: [{rate: 100}]", "limits[0].rate", "write 100/s"},
		{"out http", "limits: [{rate: 0/s}]", "limits[0].rate", "above zero"},
		{"out http", "limits: [{rate: 5/0s}]", "limits[0].rate", "not a rate"},
		{"out http", "limits: [{rate: 1.000/s}]", "limits[0].rate", "decimals or thousands"},
		{"out http", "limits: [{rate: 5/s, burst: 0}]", "limits[0].burst", "above zero"},
		{"out http", "limits: [~]", "limits[0]", "has no value"},
		{"out http", "limits: [{rate: 5/s, per: []}]", "limits[0].per", "empty list"},
		{"out http", "limits: [{rate: 5/s, per: ip}]", "limits[0].per[0]", "only inbound"},
		{"out http", "limits: [{rate: 5/s, per: user}]", "limits[0].per[0]", "header:NAME"},
		{"out http", "limits: [{rate: 5/s, per: [rule, rule]}]", "limits[0].per[1]", "twice"},
		{"out http", "limits: [{rate: 5/s, per: path:sku}]", "limits[0].per[0]", "no wildcard {sku}"},
		{"out grpc", "limits: [{rate: 5/s, per: path:id}]", "limits[0].per[0]", "only an http rule"},
		{"out func", "limits: [{rate: 5/s, per: header:A}]", "limits[0].per[0]", "no headers"},
		{"out http", "limits: [{rate: 5/s, tier: rule}]", "limits[0].tiers", "required with tier"},
		{"out http", "limits: [{rate: 5/s, tiers: {a: {rate: 1/s}}}]", "limits[0].tier", "required with tiers"},
		{"out http", "limits: [{rate: 5/s, tier: rule, tiers: {a.b: {}}}]", `limits[0].tiers["a.b"].rate`, "is required"},
		{"out http", "limits: [{rate: 5/s, algorithm: fixed_window, burst: 9}]", "limits[0].burst", "no burst"},
		{"out http", "limits: [{rate: 0.5/s, algorithm: sliding_window}]", "limits[0].rate", "whole calls"},
		{"out http", "limits: [{rate: 5/s, algorithm: sliding_window, max_wait: 1s}]", "limits[0].max_wait", "cannot queue"},
		{"out http", "limits: [{rate: 5/s, scope: cluster, algorithm: leaky_bucket}]", "limits[0].algorithm", "token_bucket or a sliding_window"},
		{"out http", "limits: [{rate: 5/s, scope: cluster, max_wait: 1s}]", "limits[0].max_wait", "local limit"},
		{"out http", "limits: [{rate: 5/s, scope: cluster, warm_up: 1s}]", "limits[0].warm_up", "local limit"},
		{"out http", "<<: {cost: 6, limits: [{rate: 5/s}]}", "cost", "at most 5 at once"},
		{"out http", "<<: {cost: 3, limits: [{rate: 5/s, tier: rule, tiers: {a: {rate: 2/s}}}]}", "cost", "at most 2 at once"},
		{"out http", "<<: 3", `["<<"]`, "only mappings"},
		{"out http", "bulkhead: {}", "bulkhead.max", "is required"},
		{"out http", "bulkhead: {pool: p}", "bulkhead.max", `size of the pool "p"`},
		{"out http", "results: {ignore: [NOT_FOUND]}", "results.ignore[0]", "this rule matches HTTP"},
		{"out grpc", "results: {retry: [503]}", "results.retry[0]", "this rule matches gRPC"},
		{"out http", "results: {success: 404, failure: 404}", "results.failure[0]", "also under success"},
		{"out http", "results: {ignore: [4xx]}", "results.ignore[0]", "not a status"},
		{"out http", "fallback: {}", "fallback", "nothing to answer with"},
		{"out http", "fallback: {static: {body: {a: 1}}}", "fallback.static.body", "put quotes"},
		{"out http", "fallback: {static: {status: 99}}", "fallback.static.status", "200 to 599"},
		{"out http", "fallback: {static: {content_type: json}}", "fallback.static.content_type", "media type"},
		{"out grpc", "fallback: {static: {status: 200}}", "fallback.static.status", "only an HTTP answer"},
		{"out func", "fallback: {static: {body: sorry}}", "fallback.static.body", "as JSON"},
		{"out http", "fallback: {queue: {keep: X-A, drop: x-a}}", "fallback.queue.drop[0]", "also under keep"},
		{"out http", "fault: {delay: 1s}", "fault.until", "is required"},
		{"out http", "fault: {delay: 1s, until: 2030-01-01}", "fault.until", "no time zone"},
		{"out http", "fault: {delay: 1s, until: 01/02/2030}", "fault.until", "not a time"},
		{"out http", "fault: {" + until + "}", "fault", "does nothing"},
		{"out http", "fault: {delay: 1s, ratio: 0%, " + until + "}", "fault.ratio", "above zero"},
		{"out http", "fault: {status: 200, " + until + "}", "fault.status", "no fault"},
		{"out grpc", "fault: {status: OK, " + until + "}", "fault.status", "no fault"},
		{"out grpc", "fault: {status: 503, " + until + "}", "fault.status", "this rule matches gRPC"},
		{"out http", "fault: {status: 503, drop: true, " + until + "}", "fault.drop", "keep one"},
		{"in http", "retry: {attempts: 2}", "retry", "only to outbound"},
		{"in http", "fallback: {stale: 1m}", "fallback.stale", "only to outbound"},
		{"in http", "calls: [catalog]", "calls[0]", `no outbound rule is named "catalog"`},
	} {
		direction, protocol, _ := strings.Cut(c[0], " ")
		pattern := map[string]string{"http": "GET /a/{id}", "grpc": "a.B/*", "func": "a.*"}[protocol]
		text := fmt.Sprintf("%sbound:\n  rules:\n    - %s: %s\n      %s\nversion: 1\n", direction, protocol, pattern, c[1])
		want := config.Place{File: "p.yaml", Line: 4, Key: strings.Replace(direction+"bound.rules[0]."+c[2], ".[", "[", 1)}
		if c[2] == protocol {
			want.Line = 3
		}
		if got := problemsOf(t, text); len(got) != 1 || got[0].Place != want || !strings.Contains(got[0].Message, c[3]) {
			t.Errorf("%s: got %q, want %v with %q", c[1], got, want, c[3])
		}
	}
}

func TestFaultyFiles(t *testing.T) {
	const override = "overrides:\n- until: 2030-01-01T00:00:00Z\n  "
	for text, want := range map[string]string{
		"":                            "p.yaml:1: the policy is empty; write {}",
		"# nothing\n---\n":            "p.yaml:1: the policy is empty",
		"hello":                       "p.yaml:1: takes a mapping, with the keys version",
		"service: a\ninbound:\n":      "p.yaml:2: inbound: has no value",
		"service: a\n---\nservice: b": "p.yaml:2: a second document",
		"inbound:\n\trules: []":       "indent with spaces",
		"service: a\nx-a: caf\xe9":    "p.yaml:2: not valid YAML or JSON: in",
		"x-a: [GET /a/{id}]":          "put quotes around",
		"x-a: &a [*a]":                "p.yaml:1: the alias *a is inside its own anchor",
		"common: &a {timeout: 1s}":    "begin a key that only holds anchors with x-",
		"```yaml\nversion: 1\n```":    "remove the ``` lines",
		"version: 1\nservice:\u00a0a\nread_only: on": "p.yaml:2: not valid YAML or JSON: could not find expected ':'; this line has a no-break",
		"// a note\n{\n\"version\": 1}":              "a comment begins with #",
		"version: 2":                                 "p.yaml:1: version: this release reads version 1",
		"trust: {peers: [10.0.0.0/33]}":              "trust.peers[0]: \"10.0.0.0/33\" is not a network",
		"switches: {a: }\nversion: 1":                "switches.a: has no value",
		"cluster: {on_failure: deny}":                "share, allow, refuse",
		"inbound: {rules: [{name: a}]}":              "the rule matches nothing",
		"inbound: {defaults: {http: /}}":             "inbound.defaults.http: defaults govern every call",

		"inbound:\n rules:\n - http: /a/{x}\n - http: /a/{y}":                                                       `p.yaml:4: inbound.rules[1].http[0]: "/a/{y}" matches the same calls as "/a/{x}" (inbound.rules[0], line 3)`,
		"inbound:\n rules:\n - http: /a/{x}\n - http: /{y}/b":                                                       "neither is more specific",
		"inbound:\n rules:\n - {name: a, http: /a}\n - {name: a, http: /b}":                                         `p.yaml:4: inbound.rules[1].name: "a" already names a rule`,
		"inbound:\n limits: {rate: 1/s}\n rules:\n - {http: /, cost: 2}":                                            "p.yaml:4: inbound.rules[0].cost: no call could pass",
		"inbound:\n defaults: {limits: {rate: 1/s, per: path:id}}\n rules: {http: /}":                               "no rule's pattern has the wildcard {id}",
		"inbound:\n defaults: {mode: x}\n rules: [{http: /a}, {http: /b}]":                                          "p.yaml:2: inbound.defaults.mode",
		"switches: {reviews: on}\ninbound: {defaults: {switch: review}}":                                            `did you mean "reviews"`,
		"inbound:\n rules:\n - {http: /a, bulkhead: {max: 1, pool: p}}\n - {http: /b, bulkhead: {max: 2, pool: p}}": `p.yaml:4: inbound.rules[1].bulkhead.max: the pool "p" already has max 1`,
		"outbound:\n defaults: {fault: {drop: true, until: 2030-01-01Z}}\n rules: {func: a, fault: {drop: false}}":  "cannot cancel the drop",

		override + "name: a":                                    "scale_limits: is required",
		override + "scale_limits: +50%":                         "150% or 1.5",
		override + "scale_limits: 150":                          "write 150%",
		override + "scale_limits: 2\n  rules: []":               "p.yaml:4: overrides[0].rules: is an empty list",
		override + "scale_limits: 2\n  rules: [a]":              `no rule is named "a"`,
		override + "scale_limits: 2\n  from: 2031-01-01T00:00Z": "must be later than from",
	} {
		if got := problemsOf(t, text); len(got) != 1 || !strings.Contains(got[0].String(), want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLiteralsGetTheSameValidation(t *testing.T) {
	if err := (config.Config{}).Validate(); err != nil {
		t.Errorf("the zero Config: %v", err)
	}
	rate := config.Rate{Count: 1, Per: time.Second}
	for key, rule := range map[string]config.Rule{
		"timeout":               {Timeout: 500},
		"attempt_timeout":       {AttemptTimeout: -time.Second},
		"cost":                  {Cost: config.Off},
		"priority":              {Priority: 9},
		"collapse":              {Collapse: 2},
		"shed":                  {Shed: config.On},
		"mode":                  {Mode: "Shadow"},
		"limits[0].rate":        {Limits: []config.Limit{{Rate: config.Rate{Count: 5}}}},
		"limits[1].rate":        {Limits: []config.Limit{{Rate: rate}, {Rate: config.Rate{Count: math.Inf(1), Per: time.Second}}}},
		"limits[0].burst":       {Limits: []config.Limit{{Rate: rate, Burst: -1}}},
		"breaker.failure_ratio": {Breaker: &config.Breaker{FailureRatio: config.Ratio(math.NaN())}},
		"breaker.window":        {Breaker: &config.Breaker{Window: config.Off}},
		"hedge.after":           {Hedge: &config.Hedge{After: config.Delay{Fixed: time.Second, Percentile: 0.9}}},
		"results.retry[0]":      {Results: &config.Results{Retry: []classify.Status{42}}},
	} {
		err := config.Config{Outbound: config.Section{Defaults: rule}}.Validate()
		if err == nil || !strings.HasPrefix(err.Error(), "outbound.defaults."+key+": ") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestEngineNamesWhatItLacks(t *testing.T) {
	cfg := parsedPolicy(t, `outbound:
  defaults:
    limits:
      - {rate: 1/s, scope: cluster}
      - {rate: 1/s, per: key:tenant}
    fallback: {queue: on}`)
	_, err := policy.New(cfg)
	for _, want := range []string{
		"p.yaml:4: outbound.defaults.limits[0].scope: a cluster limit needs a store; give the engine policy.WithStore(redisx.NewStore(client))",
		`p.yaml:5: outbound.defaults.limits[1].per[0]: the program has no such key; give the engine policy.WithKey("tenant", fn)`,
		"p.yaml:6: outbound.defaults.fallback.queue: a queue needs a spool; give the engine policy.WithSpool(redisx.NewSpool(client))",
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// manyRules is a policy with a mix of protocols and about eight keys to a rule.
func manyRules(n int) []byte {
	text := []byte("inbound:\n  rules:\n")
	for i := range n {
		if i == n/2 {
			text = append(text, "outbound:\n  rules:\n"...)
		}
		pattern := []string{"http: GET /api/things%d/{id}", "grpc: shop.Service%d/*"}[i%2]
		text = fmt.Appendf(text, "    - name: rule%d\n      "+pattern+"\n      timeout: 250ms\n      bulkhead: {max: 20}\n"+
			"      limits:\n        - {rate: 100/s, burst: 200}\n", i, i)
	}
	return text
}

func TestBoundsOfAFile(t *testing.T) {
	if cfg := parsedPolicy(t, string(manyRules(config.MaxRules))); len(cfg.Inbound.Rules)+len(cfg.Outbound.Rules) != config.MaxRules {
		t.Error("rules were lost")
	}
	padded := "{}\n#" + strings.Repeat("x", config.MaxSize-4)
	parsedPolicy(t, padded)

	bomb := func(first, format string) string {
		text := "x-0: &a0 " + first + "\n"
		for i := 1; i < 40; i++ {
			text += fmt.Sprintf("x-%d: &a%[1]d "+format+"\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
		}
		return text + "inbound: {defaults: *a39}"
	}
	for _, c := range []struct {
		text, want string
		mebibytes  uint64
	}{
		{padded + "x", "over 4 MiB", 8},
		{string(manyRules(config.MaxRules + 1)), "has 10001 rules, and the limit is 10,000", 160},
		{"outbound:\n rules:\n" + strings.Repeat(" - func: a\n", 380_000), "over 1,000,000 keys", 8},
		{`{"inbound":{"rules":[` + strings.Repeat("{},", 1_300_000) + "{}]}}", "over 1,000,000 keys", 8},
		{"x-a: &a [" + strings.Repeat("{func: a},", 5001) + "]\ninbound: {rules: *a}\noutbound: {rules: *a}", "has 10002 rules", 32},
		{"x-a: [" + strings.Repeat("a,", 2_000_000) + "]", "over 1,000,000 keys", 32},
		{"x-a: {" + strings.Repeat("a,", 600_000) + "}", "over 1,000,000 keys", 32},
		{"x-a:\n" + strings.Repeat("- a\n#\n", 600_000), "over 1,000,000 keys", 32},
		{strings.Repeat("-\r", 2_000_000), "over 1,000,000 keys", 32},
		{bomb("[x]", "[%[2]s]"), "aliases expanded", 1},
		{bomb("{cost: 1}", "{<<: [%[2]s]}"), "aliases expanded", 1},
		{"x-a: &a " + strings.Repeat("x", 1<<20) + "\nx-b: [" + strings.Repeat("*a,", 100) + "]", "aliases expanded", 16},
		{"x-a: " + strings.Repeat("[", 500) + strings.Repeat("]", 500), "nested over 100 deep", 1},
		{"outbound:\n defaults: {results: {ignore: [" + strings.Repeat("404,", 2000) + "]}}\n rules: [" + strings.Repeat("{func: a},", 2000) + "]", "would inherit over", 16},
		{strings.Repeat("[", 1<<19), "not valid YAML", 16},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := problemsOf(t, c.text)
		runtime.ReadMemStats(&after)
		if len(got) != 1 || !strings.Contains(got[0].Message, c.want) {
			t.Errorf("%.30q: got %q, want %q", c.text, got, c.want)
		}
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > c.mebibytes {
			t.Errorf("%.30q: allocated %d MiB, want at most %d", c.text, used, c.mebibytes)
		}
	}
}

func TestOnlyRulesCountAsRules(t *testing.T) {
	lookalikes := strings.Repeat("        - {a, b}\n", config.MaxRules+1)
	text := string(manyRules(config.MaxRules-1)) +
		"    - http: /last\n      fallback:\n       static:\n        body: |\n" + strings.ReplaceAll(lookalikes, "- ", " - ") +
		strings.Repeat("  # - func: a\n", 10) +
		"x-old:\n  outbound:\n    rules:\n" + lookalikes +
		"overrides:\n- {until: 2030-01-01Z, scale_limits: 2, rules: [rule1, rule2]}\n"
	if cfg := parsedPolicy(t, text); len(cfg.Inbound.Rules)+len(cfg.Outbound.Rules) != config.MaxRules {
		t.Error("rules were lost")
	}
}

func TestNamesInMessagesStayOnOneLine(t *testing.T) {
	for _, p := range problemsOf(t, `{inbound: {defaults: {calls: zzz}}, outbound: {rules: {name: "a\n\e[1m", func: a}}, "b\nc": 1}`) {
		if strings.ContainsAny(p.String(), "\n\x1b") {
			t.Errorf("got %q", p)
		}
	}
}

func TestAFloodOfFaultsIsCut(t *testing.T) {
	_, err := config.Parse([]byte(strings.ReplaceAll(string(manyRules(250)), "250ms", "250")))
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 101 || lines[100] != "and 150 more" {
		t.Errorf("got %d lines, ending %q", len(lines), lines[len(lines)-1])
	}
}

func ExampleParseFile() {
	_, err := config.ParseFile("spillway.yaml", []byte(`outbound:
  rules:
    - grpc: shop.Catalog/*
      timeout: 500
      breaker: {failure_ratio: 130%}
      retry: {atempts: 2}
`))
	fmt.Println(err)
	// Output:
	// spillway.yaml:4: outbound.rules[0].timeout: 500 has no unit; write 500ms or 500s
	// spillway.yaml:5: outbound.rules[0].breaker.failure_ratio: must be above 0% and at most 100%, not 130%
	// spillway.yaml:6: outbound.rules[0].retry.atempts: unknown key; did you mean "attempts"?
}

func FuzzParse(f *testing.F) {
	f.Add(examplePolicyText(f))
	f.Add(`{"outbound": {"defaults": {"retry": false, "hedge": {"after": "p95"}}}}`)
	f.Add("x-a: &a {bulkhead: {max: 1, pool: p}, fallback: {queue: on}}\noutbound: {defaults: *a, rules: [{<<: *a, func: b, breaker: off}]}")
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := config.Parse([]byte(text))
		if err != nil {
			if invalid, ok := errors.AsType[*config.Error](err); !ok || len(invalid.Problems) == 0 {
				t.Fatalf("got %T", err)
			}
			return
		}
		if err := cfg.Validate(); err != nil {
			t.Fatalf("it parsed, but: %v", err)
		}
		for _, r := range cfg.Resolved().Outbound.Rules {
			if r.Name == "" || r.Cost < 1 || r.Retry.Attempts < 1 || r.Retry.Backoff > r.Retry.MaxBackoff || r.Bulkhead != nil && r.Bulkhead.Max < 1 {
				t.Fatalf("resolved to %+v", r)
			}
		}
	})
}

// FuzzValues checks that a value which is read is written back to the same.
func FuzzValues(f *testing.F) {
	for _, seed := range []string{"100 r/s", "5/1h30m", "0.5/10m", "1.5h", "99.9%", ".3", "p99", "2030-03-01 10:00 +08:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for template, field := range map[string]func(config.Rule) any{
			"message_rate: %q":               func(r config.Rule) any { return r.MessageRate },
			"retry: {max_backoff: %q}":       func(r config.Rule) any { return r.Retry.MaxBackoff },
			"retry: {budget: %q}":            func(r config.Rule) any { return r.Retry.Budget },
			"hedge: {after: %q}":             func(r config.Rule) any { return r.Hedge.After },
			"fault: {drop: true, until: %q}": func(r config.Rule) any { return r.Fault.Until.Format(time.RFC3339) },
		} {
			document := func(text string) string { return "outbound: {defaults: {" + fmt.Sprintf(template, text) + "}}" }
			cfg, err := config.Parse([]byte(document(text)))
			if err != nil {
				continue
			}
			written := fmt.Sprint(field(cfg.Outbound.Defaults))
			if again := fmt.Sprint(field(parsedPolicy(t, document(written)).Outbound.Defaults)); again != written {
				t.Fatalf("%q was written %q, then %q", text, written, again)
			}
		}
	})
}

// BenchmarkLoad goes from the text of a policy to an engine that enforces it.
func BenchmarkLoad(b *testing.B) {
	text := manyRules(config.MaxRules)
	for b.Loop() {
		engine, err := policy.New(parsedPolicy(b, string(text)))
		if err != nil {
			b.Fatal(err)
		}
		engine.Close()
	}
}
