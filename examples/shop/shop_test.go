package main

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/cmd/spillway/drill"
	"github.com/spillway/spillway/examples/internal/storytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startShop(t *testing.T, how settings) *shop {
	t.Helper()
	how.log = slog.New(slog.DiscardHandler)
	s, err := openShop(how)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	return s
}

// answer is what a shopper got.
type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) order() (o order) {
	_ = json.Unmarshal([]byte(a.body), &o) // An error leaves the zero order.
	return o
}

// ask sends a GET, or a POST if there is a body.
func ask(ctx context.Context, client *http.Client, url, body string) (answer, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(text)}, err
}

func (s *shop) ask(t *testing.T, path, body string) answer {
	t.Helper()
	a, err := ask(t.Context(), http.DefaultClient, s.storefrontURL+path, body)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// awaitFresh waits for a page that no fallback had a part in.
func (s *shop) awaitFresh(t *testing.T, path string) {
	t.Helper()
	eventually(t, path+" is fresh", func() bool {
		page := s.ask(t, path, "")
		return page.status == http.StatusOK && page.header.Get("X-Fallback") == ""
	})
}

func (s *shop) kill(t *testing.T, dependency string) (revive func()) {
	t.Helper()
	end, err := s.faults[dependency].Inject(drill.Fault{})
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := end(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOrdersAreToldTheTruth(t *testing.T) {
	t.Parallel()
	// The pages show the old price, which an order must not be given.
	for dependency, want := range map[string]order{
		"catalog": {Status: received},
		"prices":  {Status: received},
		"loyalty": {Status: confirmed, Cents: priceOf(7)},
	} {
		t.Run(dependency, func(t *testing.T) {
			t.Parallel()
			s := startShop(t, settings{})
			s.awaitFresh(t, "/products/7")
			revive := s.kill(t, dependency)
			if page := s.ask(t, "/products/7", ""); !strings.Contains(page.body, `"cents":575`) {
				t.Errorf("the page is %+v", page)
			}

			placed := s.ask(t, "/orders", `{"product": "7"}`)
			want.ID, want.Product, want.PointsPending = placed.order().ID, "7", true
			if placed.status != http.StatusAccepted || placed.order() != want {
				t.Fatalf("got %+v, want %+v", placed, want)
			}
			revive()
			want.Status, want.Cents, want.PointsPending = confirmed, priceOf(7), false
			eventually(t, "the order is finished", func() bool { return s.ask(t, placed.header.Get("Location"), "").order() == want })
			if _, ok := s.credited.Load(want.ID); !ok {
				t.Error("the points were never credited")
			}
		})
	}
}

func TestAnOrderForNothingIsCancelledLater(t *testing.T) {
	t.Parallel()
	s := startShop(t, settings{})
	revive := s.kill(t, "catalog")
	placed := s.ask(t, "/orders", `{"product": "unicorn"}`)
	if placed.order().Status != received {
		t.Fatalf("got %+v", placed)
	}
	revive()
	eventually(t, "the order is cancelled", func() bool {
		return s.ask(t, placed.header.Get("Location"), "").order().Status == cancelled
	})
	if again := s.ask(t, "/orders", `{"product": "unicorn"}`); again.status != http.StatusNotFound {
		t.Errorf("with the catalog back, got %+v", again)
	}
}

func TestAFailedOrderIsNotKept(t *testing.T) {
	t.Parallel()
	s := startShop(t, settings{policyOff: true})
	s.kill(t, "loyalty")
	if got := s.ask(t, "/orders", `{"product": "7"}`); got.status != http.StatusBadGateway || len(s.orders()) != 0 {
		t.Errorf("got %+v, and the book holds %v", got, s.orders())
	}
}

func (s *shop) orders() (all []order) {
	book := &s.storefront.orders
	book.mu.Lock()
	defer book.mu.Unlock()
	for _, o := range book.byID {
		all = append(all, o)
	}
	return all
}

func TestOddProductsAreNotFound(t *testing.T) {
	t.Parallel()
	s := startShop(t, settings{})
	s.awaitFresh(t, "/products/7")
	for _, id := range []string{"0", "07", "%ff", "..%2F7", "7%26id=8"} {
		if got := s.ask(t, "/products/"+id, ""); got.status != http.StatusNotFound {
			t.Errorf("%s: got %+v", id, got)
		}
	}
}

func TestReviewsFollowTheirSwitch(t *testing.T) {
	t.Parallel()
	s := startShop(t, settings{})
	s.awaitFresh(t, "/products/7/reviews")
	text, _ := os.ReadFile(s.path("storefront.yaml"))
	if err := os.WriteFile(s.path("storefront.yaml"), []byte(strings.Replace(string(text), "reviews: on", "reviews: off", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "reviews are off", func() bool {
		return s.ask(t, "/products/7/reviews", "").header.Get("X-Reject-Reason") == "switched_off"
	})
	s.awaitFresh(t, "/products/7")
}

func TestTheFirstLinesShowAnOutage(t *testing.T) {
	t.Parallel()
	var shown strings.Builder
	err := writeGlimpse(t.Context(), &shown, settings{log: slog.New(slog.DiscardHandler)})
	if err != nil || !regexp.MustCompile(`off: 50\d .*\n.*on: +200 .*Sandbag no. 7.*\(stale\)`).MatchString(shown.String()) {
		t.Errorf("got %v, and\n%s", err, &shown)
	}
}

// The side-by-side run has the figures. This runs three of its drills, gently
// enough for a busy machine.
func TestDrillsPassOnlyWithThePolicyOn(t *testing.T) {
	t.Parallel()
	plan, err := drill.Parse(drillsFor("http://storefront", "http://status"), "")
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	results := map[bool][]drill.Result{}
	var all sync.WaitGroup
	for _, d := range plan.Drills {
		if d.Name != "database is slow" && d.Name != "prices are dead" && d.Name != "loyalty is slow" {
			continue
		}
		d.Rates = map[string]drill.Rate{"pages": 20, "orders": 10}
		d.Expect.BreakerOpens, d.Expect.Recovers, d.Expect.Stampede = d.For, time.Minute, 0
		for _, off := range []bool{false, true} {
			all.Go(func() {
				result, err := runDrill(t.Context(), settings{policyOff: off, log: slog.New(slog.DiscardHandler)}, d)
				worst := min(result.Load["pages"].Success, result.Load["orders"].Success)
				if err != nil || result.Passed == off || off && (worst > 0.5 || result.Load["orders"].Calls == 0) {
					t.Errorf("policy off: %v; got %+v, %v", off, result, err)
				}
				mu.Lock()
				defer mu.Unlock()
				results[off] = append(results[off], result)
			})
		}
	}
	all.Wait()
	var table strings.Builder
	writeTable(&table, results[true], results[false])
	if rows := regexp.MustCompile(`FAIL +\| +100% +100% +\d+ ms +pass\n`).FindAllString(table.String(), -1); len(rows) != 3 {
		t.Errorf("the table is%s", &table)
	}
}

func TestOneSlowReplicaIsRoutedAround(t *testing.T) {
	t.Parallel()
	d := slowReplica
	d.Rates, d.Expect.Recovers = map[string]drill.Rate{"pages": 20, "orders": 10}, time.Minute
	result, err := runDrill(t.Context(), settings{log: slog.New(slog.DiscardHandler)}, d)
	// Round robin would send it a third of the pages.
	if pages := result.Load["pages"]; err != nil || !result.Passed || result.BreakerOpened != 0 || pages.Fallback > pages.Calls/6 {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestEachServiceAddsAtMostTenLines(t *testing.T) {
	uses := regexp.MustCompile(`\b(policy|httpmw|grpcint|sqlmw)\.[A-Z]|[eE]ngine\b|(?i:"x-fallback")`)
	for _, service := range [][]string{{"storefront.go", "orders.go"}, {"catalog.go", "catalogapi.go"}} {
		marked := 0
		for _, file := range service {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for line := range strings.Lines(string(text)) {
				if strings.HasSuffix(line, "// Spillway\n") {
					marked++
				} else if uses.MatchString(line) {
					t.Errorf("%s: not marked: %s", file, line)
				}
			}
		}
		if marked > 10 {
			t.Errorf("%v: %d lines", service, marked)
		}
	}
}

func TestTripsOfBothServicesAreInThePagesTraces(t *testing.T) {
	jaeger := storytest.StartJaeger(t)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.Endpoint)
	var how settings
	if err := how.startTracing(t.Context()); err != nil {
		t.Fatal(err)
	}
	s := startShop(t, how)
	s.awaitFresh(t, "/products/7")
	for _, dependency := range []string{"prices", "catalog"} {
		s.kill(t, dependency)
		for range 15 {
			// Tracing sits below the policy, and must not stop answers being kept.
			if page := s.ask(t, "/products/7", ""); !strings.Contains(page.body, `"cents":575`) {
				t.Fatalf("without %s, the page is %+v", dependency, page)
			}
		}
	}
	if err := how.stopTracing(); err != nil {
		t.Fatal(err)
	}
	// The catalog's own trip, on prices, is a hop away from the page.
	for service, trips := range map[string]int{"catalog": 1, "storefront": 2} {
		jaeger.Await(t, service, "GET /products/{id}", func(got map[string]int) bool {
			return got["spillway.trip outbound"] >= trips && got["spillway.reject outbound"] > 0
		})
	}
}
