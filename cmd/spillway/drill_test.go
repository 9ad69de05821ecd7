package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/cmd/spillway/drill"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

const (
	drilledProtected = `# The stock service may fail.
inbound:
  defaults:
    shed: off
    limits: [{rate: 60/s, burst: 20}]
outbound:
  rules:
    - name: stock
      http: GET /stock
      timeout: 300ms
      breaker: {consecutive_failures: 3, open_for: 1s, max_open_for: 1s}
      fallback: {static: {body: unknown}}
`
	drilledUnprotected = `
inbound: {defaults: {shed: off}}
outbound: {rules: [{name: stock, http: GET /stock, breaker: off, retry: off}]}
`
	drillsText = `
timeout: 2s
calm: 1s
load:
  pages: {url: %q, rate: 20/s}
dependencies:
  stock: {%s, status: %q}
drills:
  - name: slow
    slow: stock
    delay: 5s
    for: 3s
    expect: &holds
      breaker_opens: 3s
      recovers: 30s
      stampede: 300%%
      load: {pages: {success: 100%%, fallback: true}}
  - {name: dead, dead: stock, for: 3s, expect: *holds}
  - name: burst
    burst: pages
    for: 4s
    expect:
      load: {pages: {success: 100%%, retry_after: true, admitted: 60/s}}
`
)

// drilled is a service with one dependency, and the drills for it.
type drilled struct {
	url, policyFile, drillFile string
	engine                     *policy.Engine
}

// The ways for a drill to reach the dependency.
const (
	byPolicy    = "policy"
	byProxy     = "proxy"
	byIdleProxy = "a proxy that the service does not use"
)

func startDrilled(t *testing.T, policyText, way string) drilled {
	dir := t.TempDir()
	d := drilled{policyFile: filepath.Join(dir, "policy.yaml"), drillFile: filepath.Join(dir, "drills.yaml")}
	serve := func(h http.Handler) string {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		return server.URL
	}
	stock, fault := serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})), "policy: policy.yaml"
	if way != byPolicy {
		proxy := testserver.FreeAddr(t)
		fault = fmt.Sprintf("listen: %q, upstream: %q", proxy, strings.TrimPrefix(stock, "http://"))
		if way == byProxy {
			stock = "http://" + proxy
		}
	}
	err := os.WriteFile(d.policyFile, []byte(policyText), 0o600)
	if err == nil {
		d.engine, err = policy.Open(d.policyFile, policy.WithLogger(slog.New(slog.DiscardHandler)))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.engine.Close() })
	client := &http.Client{Transport: httpmw.Transport(d.engine, &http.Transport{})}
	t.Cleanup(client.CloseIdleConnections)
	d.url = serve(httpmw.Middleware(d.engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, stock+"/stock", nil)
		resp, err := client.Do(req)
		if err != nil {
			httpmw.Error(w, err)
			return
		}
		defer resp.Body.Close()
		w.Header()["X-Fallback"] = resp.Header["X-Fallback"]
		_, _ = io.Copy(w, resp.Body)
	})))
	if err := os.WriteFile(d.drillFile, fmt.Appendf(nil, drillsText, d.url, fault, serve(admin.Handler(d.engine))), 0o600); err != nil {
		t.Fatal(err)
	}
	return d
}

func (d drilled) awaitFault(t *testing.T) {
	for end := time.Now().Add(time.Minute); d.engine.Config().Outbound.Rules[0].Fault == nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Error("no fault came")
			return
		}
	}
}

func TestDrillsPassOnlyWithProtection(t *testing.T) {
	t.Parallel()
	// The cases mostly wait, so they all run at once.
	type outcome struct {
		name string
		pass bool
		got  result
	}
	outcomes, cases := make(chan outcome), 0
	for _, c := range [][2]string{{"slow", byPolicy}, {"dead", byPolicy}, {"slow", byProxy}, {"dead", byProxy}, {"burst", byPolicy}} {
		for text, pass := range map[string]bool{drilledProtected: true, drilledUnprotected: false} {
			d := startDrilled(t, text, c[1])
			cases++
			go func() {
				plot := d.drillFile + ".svg"
				got := spillway(t, "drill", d.drillFile, "--only", c[0], "--plot", plot, "--json")
				svg, _ := os.ReadFile(plot)
				if after, _ := os.ReadFile(d.policyFile); string(after) != text || !strings.Contains(string(svg), ">fault ends<") {
					t.Errorf("%v: the timeline is missing, or the policy is now\n%s", c, after)
				}
				outcomes <- outcome{fmt.Sprint(c), pass, got}
			}()
		}
	}
	for range cases {
		o := <-outcomes
		var report struct {
			Passed bool
			Drills []drill.Result
		}
		err := json.Unmarshal([]byte(o.got.stdout), &report)
		want := map[bool]int{true: exitFine, false: exitFindings}[o.pass]
		// The first check says that the fault came, which it must either way.
		if err != nil || o.got.status != want || report.Passed != o.pass || len(report.Drills) != 1 || !report.Drills[0].Checks[0].Passed {
			t.Errorf("%s, protected: %v: got %+v", o.name, o.pass, o.got)
		}
	}
}

func TestDrillFailsIfItsFaultMisses(t *testing.T) {
	t.Parallel()
	got := spillway(t, "drill", startDrilled(t, drilledProtected, byIdleProxy).drillFile, "--only=dead", "--plot=")
	if got.status != exitFindings || !strings.Contains(got.stdout, "FAIL  the fault reaches the service") {
		t.Errorf("got %+v", got)
	}
}

func TestAnInterruptedDrillRestoresThePolicy(t *testing.T) {
	t.Parallel()
	d := startDrilled(t, drilledProtected, byPolicy)
	ctx, interrupt := context.WithCancel(t.Context())
	go func() { d.awaitFault(t); interrupt() }()
	var stderr strings.Builder
	status := run(ctx, []string{"drill", d.drillFile, "--plot="}, io.Discard, &stderr)
	if after, _ := os.ReadFile(d.policyFile); status != exitFindings || string(after) != drilledProtected {
		t.Errorf("status %d, %s; the policy is\n%s", status, &stderr, after)
	}
}

func TestAFaultEndsThoughTheDrillIsKilled(t *testing.T) {
	const child = "SPILLWAY_TEST_DRILL_FILE"
	if file := os.Getenv(child); file != "" {
		spillway(t, "drill", file, "--only=dead", "--plot=")
		return
	}
	t.Parallel()
	d := startDrilled(t, drilledUnprotected, byPolicy)
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), child+"="+d.drillFile)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	d.awaitFault(t)
	if err := command.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = command.Wait() // It reports the kill.

	fault := d.engine.Config().Outbound.Rules[0].Fault
	if fault == nil || time.Until(fault.Until) > 3*time.Second {
		t.Fatalf("the fault is %+v", fault)
	}
	time.Sleep(time.Until(fault.Until) + 100*time.Millisecond)
	resp, err := http.Get(d.url)
	if err != nil {
		t.Fatal(err)
	}
	if resp.Body.Close(); resp.StatusCode != http.StatusOK {
		t.Errorf("after the fault's time, the service answers %s", resp.Status)
	}
}

func TestDrillRefusesBadInput(t *testing.T) {
	t.Parallel()
	d := startDrilled(t, drilledProtected, byPolicy)
	text, _ := os.ReadFile(d.drillFile)
	edited := func(old, new string) string {
		file, err := os.CreateTemp(filepath.Dir(d.drillFile), "edited")
		if err == nil {
			defer file.Close()
			_, err = file.WriteString(strings.Replace(string(text), old, new, 1))
		}
		if err != nil {
			t.Fatal(err)
		}
		return file.Name()
	}
	for want, args := range map[string][]string{
		"is a policy, and not":        {d.policyFile},
		"no such file":                {d.drillFile + ".absent"},
		`"quake"; it has ["slow"`:     {d.drillFile, "--only=quake"},
		":2: timeut: unknown key":     {edited("timeout", "timeut")},
		`no outbound rule named "db"`: {edited("policy.yaml", "policy.yaml, rule: db")},
		"the status page of stock":    {edited(`status: "`, `status: "`+d.url+`"} # `)},
	} {
		if got := spillway(t, append([]string{"drill", "--plot="}, args...)...); got.status != exitUsage || !strings.Contains(got.stderr, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}
