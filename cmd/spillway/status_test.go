package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
	"github.com/spillway/spillway/policy"
)

// instance is an engine and its status page.
type instance struct {
	*policy.Engine
	*httptest.Server
}

func startInstance(t testing.TB, text string) instance {
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	engine, err := policy.New(cfg, policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/spillway/", admin.Handler(engine))
	server := httptest.NewServer(mux)
	t.Cleanup(func() { server.Close(); engine.Close() })
	return instance{engine, server}
}

func (i instance) page() string { return i.URL + "/spillway" }
func (i instance) name() string { return strings.TrimPrefix(i.page(), "http://") }

func (i instance) call(name string, times int, result error) {
	for range times {
		_, _ = policy.Do(context.Background(), i.Engine, name, func(context.Context) (int, error) { return 0, result })
	}
}

// patient keeps a busy machine from making an instance look dead.
const patient = "--timeout=1m"

func TestStatusPutsTheWorstFirstAndNamesWhoDiffers(t *testing.T) {
	const text = `{service: shop, outbound: {rules: [{name: db, func: db.*, breaker: off}]}}`
	args := []string{"status", patient}
	var all []instance
	for _, text := range []string{text, text, text, text, text, `{service: shop, read_only: true}`} {
		all = append(all, startInstance(t, text))
		args = append(args, all[len(all)-1].page())
	}
	if got := spillway(t, args[:7]...); got.status != exitFine || !regexp.MustCompile(`ok +shop +Policy \w+ +5 of 5 +all\n$`).MatchString(got.stdout) {
		t.Errorf("a healthy fleet: %+v", got)
	}

	all[0].call("db.get", 40, nil)
	all[0].call("db.get", 10, errors.New("down"))
	all[1].call("db.get", 10, errors.New("down"))
	all[2].Server.Close()
	got := spillway(t, append(args, all[0].page()+"/")...)
	want := fmt.Sprintf(`(?s)^5 of 6 instances answered.*
critical +shop +db is failing 100%% of calls +2 of 5 +%s %s
critical +- +No answer: connection refused +1 of 6 +%s
warning +shop +Policy \w+, unlike the rest +1 of 5 +%s
.*notice +shop +The service is read-only +1 of 5 +%[4]s
.*ok +shop +Policy \w+ +4 of 5 .* and 1 more
$`, all[0].name(), all[1].name(), all[2].name(), all[5].name())
	if got.status != exitFindings || !regexp.MustCompile(want).MatchString(got.stdout) {
		t.Errorf("got %d:\n%s%s", got.status, got.stdout, got.stderr)
	}
}

func TestStatusServesADeployScript(t *testing.T) {
	old, next := startInstance(t, `service: shop`), startInstance(t, `{service: shop, switches: {reviews: off}}`)
	version := regexp.MustCompile(`Policy (\w{12}) `).FindStringSubmatch(spillway(t, "status", patient, next.page()).stdout)[1]
	for _, c := range []struct {
		args []string
		want int
	}{
		{[]string{next.page()}, exitFine},
		{[]string{next.page(), "--fail-on=notice"}, exitFindings},
		{[]string{next.page(), old.page()}, exitFindings},
		{[]string{next.page(), old.page(), "--fail-on=critical"}, exitFine},
		{[]string{next.page(), "--policy", version}, exitFine},
		{[]string{old.page(), "--policy", version, "--fail-on=critical"}, exitFindings},
		{[]string{next.URL + "/elsewhere"}, exitFindings},
		{[]string{"ftp://user:secret@127.0.0.1/"}, exitUsage},
		{[]string{next.page(), "-H", "secret"}, exitUsage},
		{[]string{next.page(), "--policy="}, exitUsage},
		{[]string{next.page(), "--every=0s"}, exitUsage},
	} {
		got := spillway(t, append([]string{"status", "--json", patient}, c.args...)...)
		if got.status != c.want || strings.Contains(got.stderr, "secret") || json.Valid([]byte(got.stdout)) == (c.want == exitUsage) {
			t.Errorf("%v: got %+v", c.args, got)
		}
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestStatusWatchesUntilItIsStopped(t *testing.T) {
	one := startInstance(t, `{}`)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var seen []fleet.Severity
	status := run(ctx, []string{"status", patient, "--watch", "--every=1ms", "--json", one.page()}, writerFunc(func(line []byte) {
		var summary fleet.Summary
		if err := json.Unmarshal(line, &summary); err != nil {
			t.Error(err)
		}
		seen = append(seen, summary.Severity)
		one.Server.Close()
		if len(seen) == 2 {
			stop()
		}
	}), t.Output())
	if status != exitFindings || fmt.Sprint(seen) != "[ok critical]" {
		t.Errorf("got %d after %v", status, seen)
	}
}

func TestStatusPrintsNamesAsText(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"format": 1, "service": "\u001b", "findings": [{"severity": "notice", "title": "a\u001b[2Jb"}]}`)
	}))
	defer server.Close()
	if got := spillway(t, "status", patient, server.URL); strings.Contains(got.stdout, "\x1b") || !strings.Contains(got.stdout, `a\x1b[2Jb`) {
		t.Errorf("got %q", got.stdout)
	}
}

// BenchmarkStatus reads 200 instances of 50 methods each, alone and beside one
// that never answers.
func BenchmarkStatus(b *testing.B) {
	args := []string{"status"}
	for range 200 {
		one := startInstance(b, `service: shop`)
		for m := range 50 {
			one.call(fmt.Sprint("db.m", m), 20, nil)
		}
		args = append(args, one.page())
	}
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer hung.Close()
	for name, args := range map[string][]string{"all answer": args, "one hangs": append(args, hung.URL)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var out strings.Builder
				run(b.Context(), args, &out, &out)
				if !strings.HasPrefix(out.String(), "200 of ") {
					b.Fatal(out.String())
				}
			}
		})
	}
}
