package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
)

const examplePolicyPath = "../../config/testdata/example.yaml"

// servicePolicies writes a.yaml, b.yaml and so on, for the services a, b and so
// on. Each text begins on line 2.
func servicePolicies(t testing.TB, texts ...string) (paths []string) {
	t.Helper()
	dir := t.TempDir()
	for i, text := range texts {
		name := serviceName(i)
		paths = append(paths, filepath.Join(dir, name+".yaml"))
		if err := os.WriteFile(paths[i], []byte("service: "+name+"\n"+text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return paths
}

func serviceName(i int) string {
	if i < 26 {
		return string(rune('a' + i))
	}
	return fmt.Sprint("s", i)
}

func checkReport(t *testing.T, paths ...string) (report check.Report) {
	t.Helper()
	got := spillway(t, append([]string{"check", "--json", "--at=2027-01-01T00:00:00Z"}, paths...)...)
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || got.status != min(len(report.Findings), exitFindings) {
		t.Fatalf("got %+v: %v", got, err)
	}
	return report
}

func TestCheckFindings(t *testing.T) {
	in := func(rules ...string) string { return "inbound: {rules: [{" + strings.Join(rules, "},\n  {") + "}]}\n" }
	out := func(rules ...string) string { return "outbound: {rules: [{" + strings.Join(rules, "},\n  {") + "}]}\n" }
	const toB, toC = "grpc: b.B/*, service: b, ", "grpc: c.C/*, service: c, "
	const critical = "http: /, priority: critical"
	for name, c := range map[string]struct {
		files []string
		want  string // "kind file:line", for each finding
	}{
		"invalid":                    {[]string{in("http: /, timeout: 5", "http: /b, cost: 0")}, "invalid a:2 invalid a:3"},
		"longer call":                {[]string{in("http: /, timeout: 1s") + out("func: db, timeout: 2s")}, "timeout a:3"},
		"longer call, not used":      {[]string{in("http: /, timeout: 1s, calls: []", "http: /b, timeout: 3s") + out("func: db, timeout: 2s")}, ""},
		"longer defaults, told once": {[]string{in("http: /, timeout: 1s") + "outbound:\n defaults: {timeout: 2s}\n rules: [{func: a}, {func: b}]"}, "timeout a:4"},
		"longer callee":              {[]string{out(toB + "timeout: 1s"), in("grpc: b.B/Get, timeout: 2s")}, "timeout b:2"},
		"longer callee's defaults":   {[]string{out(toB + "timeout: 1s"), "inbound: {defaults: {timeout: 2s}}"}, "timeout b:2"},
		"longer than an attempt":     {[]string{out(toB + "timeout: 9s, attempt_timeout: 1s"), in("grpc: b.B/*, timeout: 2s")}, "timeout b:2"},
		"longer, three hops down":    {[]string{in("http: /, timeout: 1s") + out(toB), in("grpc: b.B/*") + out(toC), out("func: db, timeout: 2s")}, "timeout c:2"},
		"longer on another route":    {[]string{out("http: 'GET b/p/{id}', service: b, timeout: 1s"), in("http: 'GET /p/{x}', timeout: 1s", "http: 'POST /p/{x}', timeout: 5s", "http: /, timeout: 5s")}, ""},
		"longer, by its own rule":    {[]string{out(toB+"timeout: 1s", "grpc: b.B/Export, service: b, timeout: 9s"), in("grpc: b.B/*, timeout: 1s", "grpc: b.B/Export, timeout: 8s")}, ""},
		"one caller can use it":      {[]string{out(toC + "timeout: 200ms"), out(toC + "timeout: 5s"), in("grpc: c.C/*, timeout: 5s")}, ""},
		"no caller can use it":       {[]string{out(toC + "timeout: 200ms"), out(toC + "timeout: 4s"), in("grpc: c.C/*, timeout: 5s")}, "timeout c:2"},
		"a caller with no timeout":   {[]string{out(toC + "timeout: 200ms"), out(toC), in("grpc: c.C/*, timeout: 5s")}, ""},
		"one route can use it":       {[]string{in("http: /, timeout: 1s", "http: /b") + out("func: db, timeout: 2s, breaker: {slow_call: 1500ms}")}, ""},
		"a body can use it":          {[]string{out("http: b/, service: b, timeout: 9s, attempt_timeout: 1s"), in("http: /, timeout: 2s")}, ""},

		"attempt over timeout":  {[]string{out("func: db, timeout: 1s, attempt_timeout: 2s, retry: off")}, "attempts a:2"},
		"no time for the last":  {[]string{out("func: db, timeout: 1s, attempt_timeout: 500ms")}, "attempts a:2"},
		"attempts asked for":    {[]string{out("func: db, timeout: 1s, attempt_timeout: 400ms, retry: {attempts: 3}")}, "attempts a:2"},
		"attempts, caller time": {[]string{in("http: /, timeout: 1s") + out("func: db, attempt_timeout: 600ms")}, "attempts a:3"},
		"attempts that fit":     {[]string{out("func: db, timeout: 1s, attempt_timeout: 300ms, retry: {attempts: 3}")}, ""},

		"eager below eager": {[]string{out(toB + "retry: {attempts: 5}"), out(toC), out("func: db, retry: {budget: off}")}, "amplification c:2"},
		"one eager hop":     {[]string{out(toB + "retry: {attempts: 5}"), out(toC), out("func: db")}, ""},

		"slow call":    {[]string{out("func: db, timeout: 1s, breaker: {slow_call: 2s}")}, "breaker a:2"},
		"no condition": {[]string{out("func: db, breaker: {failure_ratio: off, consecutive_failures: off}")}, "breaker a:2"},

		"limit above callee's":  {[]string{out(toB + "limits: {rate: 100/s}"), in("grpc: b.B/Get, limits: {rate: 3000/m}")}, "limit a:2"},
		"limit above section's": {[]string{out(toB + "limits: {rate: 100/s}"), "inbound: {limits: {rate: 50/s}}"}, "limit a:2"},
		"limit, callee's cost":  {[]string{out(toB + "limits: {rate: 100/s}"), in("grpc: b.B/*, cost: 2, limits: {rate: 100/s}")}, "limit a:2"},
		"limit equal":           {[]string{out(toB + "limits: {rate: 100/s}"), in("grpc: b.B/*, limits: {rate: 6000/m}")}, ""},
		"limit per user":        {[]string{out(toB + "limits: {rate: 100/s}"), in("grpc: b.B/*, limits: {rate: 5/s, per: header:User}")}, ""},
		"limit in shadow":       {[]string{out(toB + "limits: {rate: 100/s}"), in("grpc: b.B/*, mode: shadow, limits: {rate: 5/s}")}, ""},
		"limit within its tier": {[]string{
			out(toB + "propagate: true, limits: {rate: 100/s}"),
			"trust: {peers: 10.0.0.0/8}\n" + in("grpc: b.B/*, limits: {rate: 5/s, per: caller, tier: caller, tiers: {a: {rate: 100/s}}}"),
		}, ""},
		"limit over instances": {[]string{out(toB + "limits: {rate: 100/s, scope: cluster}"), "cluster: {instances: 2}\n" + in("grpc: b.B/*, limits: {rate: 50/s}")}, ""},

		"in nobody's calls": {[]string{in("http: /, calls: used") + out("func: used", "func: unused")}, "unreachable a:4"},
		"background work":   {[]string{"inbound: {defaults: {calls: job}, rules: {http: /, calls: []}}\n" + out("func: job")}, ""},
		"health":            {[]string{in("grpc: grpc.health.v1.Health/*, timeout: 1s")}, "unreachable a:2"},

		"low call":            {[]string{in(critical) + out("func: db, priority: low")}, "priority a:3"},
		"low, two hops down":  {[]string{in(critical) + out(toB), out(toC), in("grpc: c.C/*, priority: low")}, "priority c:2"},
		"low, with fallback":  {[]string{in(critical) + out(toB+"fallback: {stale: 1m}"), in("grpc: b.B/*, priority: low")}, ""},
		"low, stale on write": {[]string{in(critical) + "outbound: {defaults: {fallback: {stale: 1m}}, rules: {http: POST /a, priority: low}}"}, "priority a:3"},
		"low, with a default": {[]string{in(critical) + out("http: GET /a, service: b"), in("http: GET /a, priority: low, fallback: {static: {body: x}}")}, ""},
		"low, told, believed": {[]string{in(critical) + out(toB+"propagate: true"), "trust: {peers: 10.0.0.0/8}\n" + in("grpc: b.B/*, priority: low")}, ""},
		"low, told in vain":   {[]string{in(critical) + out(toB+"propagate: true"), in("grpc: b.B/*, priority: low")}, "priority b:2"},

		"stale on writes":      {[]string{out("http: [POST /a, PATCH /a, PUT /a], fallback: {stale: 1m}", "http: POST /b, collapse: true")}, "no_effect a:2 no_effect a:3"},
		"stale, said to write": {[]string{out("grpc: b.B/*, reads: false, fallback: {stale: 1m}", "func: db, fallback: {stale: 1m, queue: {}}")}, "no_effect a:2 no_effect a:3"},
		"stale that may serve": {[]string{out("http: POST /a, reads: true, fallback: {stale: 1m}", "http: [POST /b, GET /b], collapse: true", "http: /c, collapse: true", "grpc: b.B/*, collapse: true")}, ""},
		"stale, inherited":     {[]string{"outbound: {defaults: {collapse: true, fallback: {stale: 1m}}, rules: {http: POST /a}}"}, ""},
		"queue on reads":       {[]string{out("http: GET /a, fallback: {queue: {}}", "grpc: b.B/*, reads: true, fallback: {queue: {}}")}, "no_effect a:2 no_effect a:3"},
		"queue that may serve": {[]string{out("http: GET /a, reads: false, fallback: {queue: {}}", "http: POST /a, fallback: {queue: {}}", "http: GET /b, fallback: {queue: off}")}, ""},
		"never sent twice":     {[]string{out("http: PUT /a, idempotent: false, fallback: {queue: {}}", "http: GET /a, idempotent: false, hedge: on")}, "no_effect a:2 no_effect a:3"},

		"expired": {[]string{
			out("func: db, limits: {rate: 1/s}, fault: {drop: true, until: 2026-12-31T23:59:59Z}") + "overrides: {until: 2026-06-01T00:00:00Z, scale_limits: 2}",
		}, "expired a:2 expired a:3"},
		"no effect": {[]string{
			in("http: /a, exempt: true, timeout: 1s", "http: /b, limits: {rate: 1/s, per: caller}") +
				out("func: db, timeout: 1s, hedge: {after: 2s}") + "overrides: {until: 2030-01-01T00:00:00Z, scale_limits: 2, rules: db}",
		}, "no_effect a:2 no_effect a:3 no_effect a:4 no_effect a:5"},
	} {
		findings := checkReport(t, servicePolicies(t, c.files...)...).Findings
		var got []string
		for _, f := range findings {
			got = append(got, fmt.Sprintf("%s %s:%d", f.Kind, strings.TrimSuffix(filepath.Base(f.File), ".yaml"), f.Line))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q\n%v", name, got, c.want, findings)
		}
	}
}

func TestCheckNotesAHedgeThatNeedsAKey(t *testing.T) {
	for rule, notes := range map[string]int{
		"http: POST /a": 1, "http: POST /a, idempotent: true": 0, "http: POST /a, reads: true": 0, "http: PUT /a": 0, "grpc: b.B/*": 0,
	} {
		report := checkReport(t, servicePolicies(t, "outbound: {rules: {hedge: on, "+rule+"}}")...)
		if len(report.Findings) != 0 || len(report.Notes) != notes {
			t.Errorf("%s: got %+v", rule, report)
		}
	}
}

func TestCheckNotesDefaultsThatACallMayReach(t *testing.T) {
	for pattern, notes := range map[string]int{"b.B/Ping": 1, "b.B/*": 0} {
		report := checkReport(t, servicePolicies(t, "outbound: {rules: {grpc: b.B/*, service: b, timeout: 1s}}",
			"inbound: {defaults: {timeout: 5s}, rules: {grpc: "+pattern+", timeout: 500ms}}")...)
		if len(report.Findings) != 0 || len(report.Notes) != notes {
			t.Errorf("%s: got %+v", pattern, report)
		}
	}
}

func TestCheckWorstAmplification(t *testing.T) {
	paths := servicePolicies(t,
		"outbound: {rules: [{func: cache, retry: {attempts: 4}}, {name: toB, grpc: b.B/*, service: b}]}",
		"outbound: {rules: {name: toC, grpc: c.C/*, service: c, retry: off, hedge: on}}",
		"outbound: {rules: {func: db, retry: {attempts: 5}}}")
	got := spillway(t, append([]string{"check"}, paths...)...)
	const want = "a.yaml:2: outbound.rules[1]: worst retry amplification: a/toB ×3 → b/toC ×2 → c/db ×5; one call becomes at most 8, or 30 if"
	if got.status != exitFine || !strings.Contains(got.stdout, want) || !strings.HasSuffix(got.stdout, "\n3 files, no findings\n") {
		t.Errorf("got %+v", got)
	}
}

func TestCheckNotesAClusterLimitWithNoFleetSize(t *testing.T) {
	for cluster, want := range map[string]int{"{}": 1, "{instances: 1}": 0, "{on_failure: refuse}": 0} {
		paths := servicePolicies(t, "cluster: "+cluster+"\ninbound: {limits: {rate: 9/s, scope: cluster}, rules: [{http: /a}, {http: /b}]}")
		if notes := checkReport(t, paths...).Notes; len(notes) != want || want > 0 && !strings.Contains(notes[0].Message, "set cluster.instances") {
			t.Errorf("cluster: %s: got %v", cluster, notes)
		}
	}
}

func TestCheckAcceptsAFindingWithAReason(t *testing.T) {
	const caller = "outbound: {rules: {grpc: b.B/*, service: b, timeout: 1s}}"
	const callee = "inbound:\n defaults: {timeout: 3s}\n rules:\n - {name: export, grpc: b.B/Export, timeout: 9s}\n - {name: get, grpc: b.B/Get}\n"
	for accept, want := range map[string]struct{ findings, accepted int }{
		"[]": {2, 0},
		"{finding: timeout, rules: export, reason: a cron job calls it too}": {1, 1},
		"{finding: timeout, rules: default, reason: browsers call it too}":   {1, 1},
		"{finding: timeout, reason: browsers call it too}":                   {0, 2},
		"{finding: limit, reason: another kind}":                             {2, 0},
		"{finding: timeouts, reason: no such kind}":                          {3, 0},
		"{finding: invalid, reason: it could not be loaded}":                 {3, 0},
	} {
		report := checkReport(t, servicePolicies(t, caller, callee+"accept: "+accept)...)
		if len(report.Findings) != want.findings || len(report.Accepted) != want.accepted {
			t.Errorf("accept: %s: got %+v", accept, report)
		}
	}
	for accept, want := range map[string]string{
		"{finding: timeout}":                             "accept[0].reason",
		"{finding: timeout, rules: exprot, reason: why}": `no rule is named "exprot"`,
		"{finding: timeout, reason: browsers call it}":   "b.yaml:5: inbound.rules[0].timeout [timeout]: browsers call it\n",
		"{finding: limit, reason: it is gone}":           "no such finding to accept",
	} {
		got := spillway(t, append([]string{"check"}, servicePolicies(t, caller, callee+"accept: "+accept)...)...)
		if !strings.Contains(got.stdout, want) {
			t.Errorf("accept: %s: got %+v, want %q", accept, got, want)
		}
	}
	report := checkReport(t, servicePolicies(t, caller+"\naccept: {finding: timeout, reason: not its own}", callee)...)
	if len(report.Accepted) != 0 {
		t.Errorf("one file accepted another's finding: %+v", report)
	}
}

func TestCheckInputs(t *testing.T) {
	if report := checkReport(t, examplePolicyPath, examplePolicyPath); len(report.Findings) != 0 || report.Files != 1 || report.Notes[1].Kind != check.Link {
		t.Errorf("the example: %+v", report)
	}
	twice := slices.Concat(servicePolicies(t, ""), servicePolicies(t, ""))
	if found := checkReport(t, twice...).Findings; len(found) != 1 || found[0].Kind != check.Link {
		t.Errorf("one service in two files: %+v", found)
	}
	for _, path := range []string{"missing.yaml", t.TempDir()} {
		if got := spillway(t, "check", path); got.status != exitUsage || !strings.Contains(got.stderr, path) {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

// ringOfServices has 20 routes in each service, and ten calls to other
// services, so that cycles of every length run through them.
func ringOfServices(t testing.TB, n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = "inbound:\n  defaults: {timeout: 1s, limits: {rate: 500/s}}\n  rules:\n"
		for j := range 20 {
			texts[i] += fmt.Sprintf("    - {grpc: ring.Service%d/Method%d, priority: critical}\n", i, j)
		}
		texts[i] += "outbound:\n  defaults: {timeout: 1s, limits: {rate: 100/s}}\n  rules:\n"
		for j := range 10 {
			callee := (i + 1 + j*j) % n
			texts[i] += fmt.Sprintf("    - {grpc: ring.Service%d/*, service: %s}\n", callee, serviceName(callee))
		}
	}
	return servicePolicies(t, texts...)
}

func TestCheckCycles(t *testing.T) {
	report := checkReport(t, ringOfServices(t, 100)...)
	if len(report.Findings) != 0 || report.Worst != nil || len(report.Notes) == 0 {
		t.Errorf("%d findings, %d notes and the chain %+v", len(report.Findings), len(report.Notes), report.Worst)
	}
	const toA, toB = "{name: toA, grpc: a.A/*, service: a}", "outbound: {rules: {name: toB, grpc: b.B/*, service: b}}"
	got := spillway(t, append([]string{"check"}, servicePolicies(t, toB, "outbound: {rules: [{func: db}, "+toA+"]}")...)...)
	if got.status != exitFine || !strings.Contains(got.stdout, "a.yaml:2: outbound.rules[0]: calls can go round in a cycle, a/toB → b/toA, so") {
		t.Errorf("got %+v", got)
	}
	report = checkReport(t, servicePolicies(t, toB, "inbound: {defaults: {calls: db}, rules: {http: /job, calls: toA}}\noutbound: {rules: [{func: db}, "+toA+"]}")...)
	if len(report.Notes) != 0 || report.Worst == nil || len(report.Worst.Hops) != 3 {
		t.Errorf("with `calls` that break the cycle: %+v", report)
	}
}

// randomCall is an outbound rule. A callee beyond the last service is a database.
type randomCall struct{ caller, callee, attempts int }

// worstProduct tries every order of the calls.
func worstProduct(calls []randomCall, at int) float64 {
	worst := 1.0
	for i, c := range calls {
		if c.caller == at {
			worst = max(worst, float64(c.attempts)*worstProduct(slices.Delete(slices.Clone(calls), i, i+1), c.callee))
		}
	}
	return worst
}

func TestCheckFindsTheWorstChain(t *testing.T) {
	const services = 6
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var calls []randomCall
		rules, names := make([][]string, services), make([][]string, services)
		for i := range 14 {
			c := randomCall{caller: random.IntN(services), attempts: 1 + random.IntN(5)}
			c.callee = c.caller + 1 + random.IntN(services-c.caller)
			callee := "database"
			if c.callee < services {
				callee = serviceName(c.callee)
			}
			calls, names[c.caller] = append(calls, c), append(names[c.caller], fmt.Sprint("f", i))
			rules[c.caller] = append(rules[c.caller], fmt.Sprintf("{func: f%d, service: %s, retry: {attempts: %d}}", i, callee, c.attempts))
		}
		texts, want := make([]string, services), 1.0
		for i := range texts {
			texts[i] = "outbound: {defaults: {retry: off}, rules: [" + strings.Join(rules[i], ", ") + "]}"
			if seed%2 == 0 { // to list every call is to list none
				texts[i] += "\ninbound: {defaults: {calls: [" + strings.Join(names[i], ", ") + "]}}"
			}
			want = max(want, worstProduct(calls, i))
		}
		if got := checkReport(t, servicePolicies(t, texts...)...).Worst; got == nil || got.Product != want {
			t.Errorf("seed %d: got %+v, want a product of %v", seed, got, want)
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	args := append([]string{"check"}, ringOfServices(b, 500)...)
	for b.Loop() {
		var out strings.Builder
		if status := run(b.Context(), args, &out, &out); status != exitFine {
			b.Fatal(out.String())
		}
	}
}

func TestCheckAtADate(t *testing.T) {
	path := servicePolicies(t, "outbound: {rules: {func: db, fault: {drop: true, until: 2028-01-01T12:00:00Z}}}")[0]
	centreStep(t, exitFine, "no findings", "check", "--at", "2028-01-01", path)
	centreStep(t, exitFindings, "the fault ended", "check", "--at", "2028-01-02", path)
	centreStep(t, exitUsage, "such as 2030-03-01,", "check", "--at", "01/02/2028", path)
}
