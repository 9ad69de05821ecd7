package suggest_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
	"github.com/spillway/spillway/cmd/spillway/internal/suggest"
	"github.com/spillway/spillway/policy"
)

// flow is a route's steady traffic.
type flow struct {
	policy.Route
	rate, failing uint64
	tail          time.Duration
	inFlight      int
}

const ms = time.Millisecond

func in(rule, method, pattern string) policy.Route {
	return policy.Route{Direction: policy.Inbound, Protocol: policy.HTTP, Rule: rule, Method: method, Pattern: pattern}
}

func out(rule string, protocol policy.Protocol, method, target string) policy.Route {
	return policy.Route{Direction: policy.Outbound, Protocol: protocol, Rule: rule, Method: method, Target: target}
}

// suggestFor watches two instances for ten seconds. Both had been running for an hour.
func suggestFor(t *testing.T, present string, flows ...flow) suggest.Suggestion {
	t.Helper()
	var watch suggest.Watch
	for second := uint64(3600); second <= 3610; second++ {
		page := &fleet.Page{At: time.Unix(int64(second), 0), Groups: make([]fleet.Group, 1)}
		for _, f := range flows {
			page.Groups[0].Methods = append(page.Groups[0].Methods, policy.RouteStatus{
				Route: f.Route, P99: f.tail, InFlight: f.inFlight,
				Calls: map[policy.Outcome]uint64{policy.OutcomeSuccess: second * f.rate, policy.OutcomeFailure: second * f.failing},
			})
		}
		watch.Add(fleet.Reading{Name: "a", Page: page})
		watch.Add(fleet.Reading{Name: "b", Page: page})
	}
	got, err := watch.Suggest([]byte(present), time.Now())
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := policy.Parse([]byte(got.Policy))
	if err != nil {
		t.Fatalf("%v in\n%s", err, got.Policy)
	}
	if found := check.Files([]check.File{{Config: cfg}}, time.Now()).Findings; len(found) > 0 {
		t.Fatalf("%v in\n%s", found, got.Policy)
	}
	return got
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Error(udiff.Unified("want", "got", want, got))
	}
}

func TestEachNumberHasItsEvidenceOrIsLeftOut(t *testing.T) {
	const rule = policy.DefaultRule
	got := suggestFor(t, "service: shop\n",
		flow{Route: in(rule, "GET", "/products/{id}"), rate: 80, tail: 610 * ms, inFlight: 9},
		flow{Route: in(rule, "GET", "/events"), rate: 10, tail: 2 * ms, inFlight: 300},
		flow{Route: in(rule, "POST", "/refunds"), rate: 1, tail: 20 * ms},
		flow{Route: in(rule, "GET", "/users/:id"), rate: 50},
		flow{Route: in(rule, "GET", ""), rate: 5},
		flow{Route: out(rule, policy.HTTP, "GET", "prices.test"), rate: 40, tail: 20 * ms, inFlight: 1},
		flow{Route: out(rule, policy.GRPC, "shop.Mail/Send", "mail:443"), rate: 10, failing: 10},
		flow{Route: out(rule, policy.Func, "a: b # c", ""), rate: 1},
	)
	expect(t, got.Policy, `service: shop
inbound:
  rules:
    - http: GET /events
      # Not set: timeout, since calls stay open after they are answered, as streams and downloads do.
      mode: shadow # only reports what it would refuse; remove this to enforce
      bulkhead: {max: 680} # 2 times the 300 seen in flight, and room for bursts
      limits: [{rate: 20/s}] # 2 times the peak of 10/s on one instance
    - http: GET /products/{id}
      timeout: 1.9s # 3 times the worst p99.9, 610ms, of 1600 calls
      mode: shadow # only reports what it would refuse; remove this to enforce
      bulkhead: {max: 130} # 2 times the 49 in flight if the peak of 80/s took 610ms, and room for bursts
      limits: [{rate: 160/s}] # 2 times the peak of 80/s on one instance
    # Not set: too little traffic, 20 of the 100 calls that it takes.
    - http: POST /refunds
outbound:
  rules:
    # Not set: too little traffic, 20 of the 100 calls that it takes.
    - func: 'a: b # c'
    # Not set: 200 of 400 calls failed, so this is not its usual traffic.
    - grpc: shop.Mail/Send
    - http: GET prices.test/
      timeout: 500ms # the least that is advised; the worst p99.9 of 800 calls was 20ms
      bulkhead: {max: 34} # 2 times the 10 in flight if the peak of 40/s took 250ms, and room for bursts
`)
	expect(t, strings.Join(got.Notes, "\n"), "100 inbound calls get no rule, since their routes have no name.\n"+
		"The inbound route \"GET /users/:id\" gets no rule, since `spillway check` would not take it as a pattern.")
}

func TestAFileKeepsItsLayoutAndWhatItEnforces(t *testing.T) {
	const present = `---
# The shop.
x-quick: &quick {retry: { attempts: 2 }}

inbound:
  rules:
  - name: search             # the dearest route
    http: GET /search
    limits: [{rate: 20/s}]
    timeout: off

outbound:
  rules:
  - name: db
    <<: *quick
    func: db.*
    timeout: 30s   # a guess

  - name: mail
    func: mail
    timeout: 2s
    breaker: {slow_call: 1s}
`
	flows := []flow{
		{Route: in("search", "GET", "/search"), rate: 10, tail: 50 * ms},
		{Route: out("db", policy.Func, "db.get", ""), rate: 100, tail: 10 * ms, inFlight: 1},
		{Route: out("db", policy.Func, "db.put", ""), rate: 20, tail: 300 * ms, inFlight: 2},
		{Route: out("mail", policy.Func, "mail", ""), rate: 10, tail: 10 * ms},
	}
	got := suggestFor(t, present, flows...).Policy
	const small = "(2 times the 2 in flight if the peak of 10/s took 250ms, and room for bursts)"
	expect(t, got, strings.NewReplacer(
		"    http: GET", "    # Not set: bulkhead {max: 12} "+small+", since shadow mode would lift what this rule enforces.\n    http: GET",
		"30s   # a guess", "900ms # 3 times the worst p99.9, 300ms, of 2400 calls\n"+
			"    bulkhead: {max: 98} # 2 times the 36 in flight if the peak of 120/s took 300ms, and room for bursts",
		"    func: mail", "    # Not set: timeout 500ms (the least that is advised; the worst p99.9 of 200 calls was 10ms), "+
			"since `spillway check` would have a finding of kind breaker.\n    func: mail",
		"1s}", "1s}\n    bulkhead: {max: 12} # "+strings.Trim(small, "()"),
	).Replace(present))
	expect(t, suggestFor(t, got, flows...).Policy, got)
	windows := strings.NewReplacer("\n", "\r\n")
	expect(t, suggestFor(t, "\ufeff"+windows.Replace(present), flows...).Policy, "\ufeff"+windows.Replace(got))
}

func TestEveryFormOfFileTakesANewRule(t *testing.T) {
	shop, err := os.ReadFile("../../../../examples/shop/policies/catalog.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, present := range []string{
		"{}", "outbound: {rules: []}", "outbound:\n  rules: {func: other}\n", string(shop),
		`{"service": "shop", "outbound": {"rules": [{"func": "other"}]}}`,
		"outbound:\n  rules:\n    - func: other\n      fallback:\n        static:\n          body: >\n            [1,\n\n            2]\n",
	} {
		got := suggestFor(t, present, flow{Route: out(policy.DefaultRule, policy.Func, "cache.get", ""), rate: 50, tail: ms}).Policy
		before, _ := policy.Parse([]byte(present))
		after, _ := policy.Parse([]byte(got))
		rules := after.Outbound.Rules
		if len(rules) != len(before.Outbound.Rules)+1 || rules[len(rules)-1].Timeout != 500*ms {
			t.Errorf("%s\nbecame\n%s", present, got)
		}
	}
}
