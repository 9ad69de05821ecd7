package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway/cmd/spillway/drill"
	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

func TestSuggestRefusesWhatItCannotWatch(t *testing.T) {
	shop, mail := startInstance(t, `service: shop`), startInstance(t, `service: mail`)
	bad := filepath.Join(t.TempDir(), "bad.yaml")
	save(t, bad, "servise: shop")
	for want, args := range map[string][]string{
		`run ["mail" "shop"]; name one`: {shop.page(), mail.page()},
		`run ["shop"]; name one`:        {shop.page(), "--service=shp"},
		"no instance answered":          {shop.URL},
		"bad.yaml:1":                    {shop.page(), "--file", bad},
		"--for must be":                 {shop.page(), "--for=10ms"},
	} {
		got := spillway(t, append([]string{"suggest", patient}, args...)...)
		if got.status != exitUsage || !strings.Contains(got.stderr, want) || got.stdout != "" {
			t.Errorf("%v: got %+v", args, got)
		}
	}
}

func TestSuggestPrintsADiffToThePresentFile(t *testing.T) {
	const text = "service: shop\n\noutbound:\n  rules:\n    - name: db\n      func: db.*\n"
	path := filepath.Join(t.TempDir(), "spillway.yaml")
	save(t, path, text)
	shop, mail := startInstance(t, text), startInstance(t, `service: mail`)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var diff strings.Builder
	// A line of progress follows each of the first readings.
	steps := []func(){func() { shop.call("db.get", 200, nil); mail.call("smtp", 200, nil) }, interrupt, func() {}}
	status := run(ctx, []string{"suggest", patient, "--for=10s", "-f", path, "--service=shop", shop.page(), mail.page()}, &diff, writerFunc(func([]byte) {
		steps[0]()
		steps = steps[1:]
	}))
	got := diff.String()
	if status != exitFine || !strings.Contains(got, "       func: db.*\n+      timeout: ") || strings.Contains(got, "smtp") || strings.Contains(got, "\n-") {
		t.Errorf("got %d:\n%s", status, got)
	}
}

func save(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// watchedShop is a shop whose policies a test replaces.
type watchedShop struct {
	*testserver.Shop
	t    *testing.T
	plan *drill.Plan
}

var shopServices = []string{"storefront", "catalog"}

func startWatchedShop(t *testing.T) watchedShop {
	shop := testserver.StartShop(t)
	plan, err := drill.Read(shop.Path("drills.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return watchedShop{shop, t, plan}
}

func (s watchedShop) page(service string) string {
	return "http://" + s.StatusAddr + "/" + service + "/"
}

func (s watchedShop) read(service string) *fleet.Page {
	reader, err := (&fleetFlags{URLs: []string{s.page(service)}, Timeout: time.Minute}).reader()
	if err != nil {
		s.t.Fatal(err)
	}
	defer reader.Close()
	reading := reader.Read(s.t.Context(), nil)[0]
	if reading.Err != nil {
		s.t.Fatal(reading.Err)
	}
	return reading.Page
}

// follow returns once the service runs the policy.
func (s watchedShop) follow(service, text string) {
	before := s.read(service).Policy.Version
	save(s.t, s.Path(service+".yaml"), text)
	for page := s.read(service); page.Policy.Version == before; page = s.read(service) {
		time.Sleep(50 * time.Millisecond)
	}
}

// harmed counts the calls that were refused, would have been, or timed out.
func (s watchedShop) harmed() (n uint64) {
	for _, service := range shopServices {
		for _, group := range s.read(service).Groups {
			for _, m := range group.Methods {
				n += m.Calls[policy.OutcomeRejected] + m.Calls[policy.OutcomeTimeout] + m.Shadowed[policy.RateLimited] + m.Shadowed[policy.BulkheadFull]
			}
		}
	}
	return n
}

// order places 50 orders a second, beside the shop's own browsing, until stop.
func (s watchedShop) order() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	client := &http.Client{Transport: &http.Transport{}}
	var ordering sync.WaitGroup
	ordering.Go(func() {
		for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if response, err := client.Post(s.plan.Load["orders"].URL, "application/json", strings.NewReader(`{"product": "7"}`)); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
		}
	})
	return func() { cancel(); ordering.Wait(); client.CloseIdleConnections() }
}

// suggestions watches for longer and longer, until a busy machine has made
// enough calls to every dependency.
func (s watchedShop) suggestions(rules map[string]string) map[string]string {
	for _, length := range []string{"5s", "15s", "45s"} {
		var results [2]result
		var watching sync.WaitGroup
		for i, service := range shopServices {
			watching.Go(func() { results[i] = spillway(s.t, "suggest", patient, "--for", length, s.page(service)) })
		}
		watching.Wait()
		enough := true
		for _, rule := range rules {
			enough = enough && strings.Contains(results[0].stdout+results[1].stdout, rule+"\n      timeout: ")
		}
		s.t.Logf("after %s:\n%s\n%s", length, results[0].stdout+results[0].stderr, results[1].stdout+results[1].stderr)
		if enough {
			return map[string]string{shopServices[0]: results[0].stdout, shopServices[1]: results[1].stdout}
		}
	}
	s.t.Fatal("some dependency got no timeout")
	return nil
}

func TestTheSuggestedPolicyIsHarmlessAndBoundsTheShopsSlowDrills(t *testing.T) {
	rules := map[string]string{"catalog": "shop.Catalog/Product", "loyalty": "PUT loyalty.test/", "database": "db.select.products", "prices": "GET prices.test/"}
	shop := startWatchedShop(t)
	for _, service := range shopServices {
		shop.follow(service, "{}")
	}
	stop := shop.order()
	defer stop()
	policies := shop.suggestions(rules)
	for service, text := range policies {
		shop.follow(service, text)
	}
	if got := spillway(t, "check", shop.Path("storefront.yaml"), shop.Path("catalog.yaml")); got.status != exitFine {
		t.Errorf("check: %+v", got)
	}
	// A machine that stalls is not healthy, so it gets more than one try.
	for try := 1; ; try++ {
		before := shop.harmed()
		time.Sleep(2 * time.Second)
		if shop.harmed() == before {
			break
		}
		if try == 30 {
			t.Fatal("healthy calls keep being refused")
		}
	}
	stop()
	shop.Stop()

	for _, d := range shop.plan.Drills {
		if d.Slow == "" {
			continue
		}
		t.Run(d.Name, func(t *testing.T) {
			t.Parallel()
			shop := startWatchedShop(t)
			for service, text := range policies {
				shop.follow(service, text)
			}
			shop.drill(d, rules[d.Slow])
		})
	}
}

// drill makes the dependency far slower than in the shop's own drill, so that
// the verdict does not hang on the speed of the machine.
func (s watchedShop) drill(d drill.Drill, rule string) {
	const delay, bound = time.Minute, 15 * time.Second
	dependency := s.plan.Dependencies[d.Slow]
	dependency.Rule = rule
	s.plan.Dependencies = map[string]drill.Dependency{d.Slow: dependency}
	s.plan.Timeout, s.plan.Calm = 2*bound, time.Second
	d.Delay, d.For = delay, 2*time.Second
	d.Expect = drill.Expect{Recovers: time.Millisecond}
	injectors, stop, err := s.plan.Injectors()
	if err != nil {
		s.t.Fatal(err)
	}
	defer stop()
	result, err := s.plan.Run(s.t.Context(), d, injectors[d.Slow])
	if err != nil {
		s.t.Fatal(err)
	}
	p99 := max(result.Load["pages"].P99, result.Load["orders"].P99)
	s.t.Logf("%s: p99 of pages %v, of orders %v", d.Name, result.Load["pages"].P99, result.Load["orders"].P99)
	if p99 > bound || p99 == 0 || s.harmed() == 0 {
		s.t.Errorf("p99 is %v, with %d calls cut short: %+v", p99, s.harmed(), result)
	}
}
