package monitoring_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/internal/testserver"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile(t *testing.T, name, text string) (path string) {
	path = filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPromtool(t *testing.T) {
	for _, args := range [][]string{{"check", "config", "prometheus.yaml"}, {"test", "rules", "alerts_test.yaml"}} {
		if output, err := exec.Command(testserver.Find(t, "promtool"), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}

// The shop loses its catalog and its Redis, and is given a bad policy. That is
// everything which the alerts and the dashboard watch for.
func TestEveryQueryReturnsDataFromTheRunningShop(t *testing.T) {
	testserver.Find(t, "prometheus")
	redis := testserver.StartRedis(t)
	shop := testserver.StartShop(t, "-redis", redis.Addr)
	// The dashboard also has panels for what the shop's own policy does without.
	shop.EditStorefront(
		"rate: 500/s", "rate: 25/s",
		"switch: reviews\n", "switch: reviews\n      mode: shadow\n      limits: [{rate: 1/s}]\n",
		// Hedges would otherwise spend the budget, and leave the outage no retries.
		"grpc: shop.Catalog/*\n", "grpc: shop.Catalog/*\n      hedge: {after: 5ms}\n      retry: {budget: off}\n      bulkhead: {max: 40}\n",
		"inbound:\n", "overrides: [{name: sale, until: 2100-01-01T00:00:00Z, scale_limits: 100%}]\ninbound:\n")
	server := startPrometheus(t, shop.StatusAddr)
	ctx, stop := context.WithTimeout(t.Context(), 90*time.Second)
	defer stop()

	server.await(ctx, t, `sum(spillway_calls_total{spillway_rule="catalog", spillway_outcome="success"}) > 50`)
	if server.hasData(t, `ALERTS{alertname="SpillwayReloadFailed"} or ALERTS{alertname="SpillwayBreakerTripped", spillway_rule="catalog"}`) {
		t.Error("an alert was raised before anything went wrong")
	}
	shop.EditStorefront("      hedge: {after: 5ms}\n", "")
	shop.BreakCatalog()
	redis.Stop()
	server.await(ctx, t, `spillway_faults_total{spillway_rule="catalog"}`)
	shop.EditStorefront("service: storefront", "servise: storefront")

	server.await(ctx, t, `ALERTS{alertname="SpillwayBreakerTripped", spillway_rule="catalog"}`)
	server.await(ctx, t, `ALERTS{alertname="SpillwayReloadFailed", alertstate="firing", spillway_service="storefront"}`)
	for _, query := range append(alertQueries(t), dashboardQueries(t)...) {
		server.await(ctx, t, query)
	}
	// One side of an `or` could hide a wrong name on the other.
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		for _, name := range regexp.MustCompile(`spillway_\w+`).FindAllString(string(must(os.ReadFile(file))), -1) {
			server.await(ctx, t, fmt.Sprintf(`%s or {%[1]s!=""}`, name))
		}
	}
}

func alertQueries(t *testing.T) (queries []string) {
	var file struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	if err := yaml.Unmarshal(must(os.ReadFile("alerts.yaml")), &file); err != nil {
		t.Fatal(err)
	}
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
		}
	}
	if len(queries) < 4 {
		t.Fatalf("found only %d alerts", len(queries))
	}
	return queries
}

// dashboardQueries fills in the variables as Grafana would.
func dashboardQueries(t *testing.T) (queries []string) {
	var file struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("dashboard.json")), &file); err != nil {
		t.Fatal(err)
	}
	fill := strings.NewReplacer("$job", "spillway", "$service", "storefront", "$instance", `127\\.0\\.0\\.1:.*`, "$rule", ".*", "$__rate_interval", "1m")
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range file.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(fill.Replace(variable.Query), `$1 and on ($2) {$2!=""}`))
		}
	}
	for _, panel := range file.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			if !strings.Contains(target.Expr, "$instance") && !strings.Contains(target.Expr, `spillway_scope="cluster"`) {
				t.Errorf("panel %q ignores the instance selector", panel.Title)
			}
			queries = append(queries, fill.Replace(target.Expr))
		}
	}
	if len(queries) < 20 {
		t.Fatalf("found only %d queries", len(queries))
	}
	return queries
}

// prometheusAddr is where a running Prometheus listens.
type prometheusAddr string

// startPrometheus runs prometheus.yaml against target, at a quicker pace.
func startPrometheus(t *testing.T, target string) prometheusAddr {
	changes := strings.NewReplacer("127.0.0.1:8081", target, ": 5s", ": 500ms", "alerts.yaml", strconv.Quote(must(filepath.Abs("alerts.yaml"))))
	config := writeFile(t, "prometheus.yaml", changes.Replace(string(must(os.ReadFile("prometheus.yaml")))))
	addr := testserver.FreeAddr(t)
	testserver.Start(t, addr, "prometheus", "--config.file", config, "--web.listen-address", addr, "--storage.tsdb.path", "data")
	return prometheusAddr(addr)
}

func (p prometheusAddr) await(ctx context.Context, t *testing.T, query string) {
	t.Helper()
	for !p.hasData(t, query) {
		if ctx.Err() != nil {
			t.Fatalf("no data for %s", query)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// hasData does not count NaN, which is what a quantile of nothing gives.
func (p prometheusAddr) hasData(t *testing.T, query string) bool {
	t.Helper()
	response := must(http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}}))
	defer response.Body.Close()
	if response.StatusCode == http.StatusServiceUnavailable {
		return false // It is still starting.
	}
	var answer struct {
		Error string
		Data  struct{ Result []struct{ Value [2]any } }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		t.Fatalf("%s: %v %s", query, err, answer.Error)
	}
	for _, series := range answer.Data.Result {
		if !math.IsNaN(must(strconv.ParseFloat(series.Value[1].(string), 64))) {
			return true
		}
	}
	return false
}
