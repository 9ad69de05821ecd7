package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway/spillway/cmd/spillway/internal/calibrate"
	"github.com/spillway/spillway/internal/testserver"
)

func TestCalibrateFindsAKnee(t *testing.T) {
	t.Parallel()
	for key, target := range map[string]string{
		`http: "GET /work"`:      work(rate.NewLimiter(60, 15).Allow).overHTTP(t) + "?token=secret",
		`grpc: "test.Pool/Work"`: pool(100, time.Minute).overGRPC(t),
	} {
		t.Run(key[:4], func(t *testing.T) {
			t.Parallel()
			plot := filepath.Join(t.TempDir(), "knee.svg")
			got := spillway(t, "calibrate", target, "--step=300ms", "--plot", plot)
			summary, advice, _ := strings.Cut(got.stdout, "/s.\n\n")
			var knee float64
			_, err := fmt.Sscanf(summary[strings.LastIndex(summary, "\n")+1:], "The knee is at %f", &knee)
			// The benchmark has the real bounds; this machine may be busy.
			if got.status != exitFine || err != nil || knee < 30 || knee > 130 || !strings.Contains(got.stderr, "climbing at 15/s") {
				t.Fatalf("got %+v", got)
			}
			if !strings.Contains(advice, key) {
				t.Errorf("the advice is\n%s", advice)
			}
			svg, _ := os.ReadFile(plot)
			if !strings.Contains(string(svg), ">knee ") || strings.Contains(string(svg)+got.stdout+got.stderr, "secret") {
				t.Errorf("the plot lacks the knee, or the query was shown:\n%+v", got)
			}
		})
	}
}

func TestCalibrateSaysWhenThereIsNoKnee(t *testing.T) {
	t.Parallel()
	got := spillway(t, "calibrate", work(func() bool { return true }).overHTTP(t), "--max=1200/min", "--step=300ms", "--plot=", "--json")
	var result calibrate.Result
	if err := json.Unmarshal([]byte(got.stdout), &result); err != nil {
		t.Fatalf("%v in %+v", err, got)
	}
	if got.status != exitFindings || result.Ending != calibrate.NoKnee || result.Advice != nil || result.Steps[len(result.Steps)-1].Rate != 20 {
		t.Errorf("got %+v", got)
	}
}

func TestCalibrateStopsWhenInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	var calls atomic.Int64
	target := work(func() bool {
		if calls.Add(1) == 10 {
			interrupt()
			<-t.Context().Done()
		}
		return true
	}).overHTTP(t)
	var stdout, stderr strings.Builder
	status := run(ctx, []string{"calibrate", target, "--step=1m", "--timeout=1h", "--plot="}, &stdout, &stderr)
	if status != exitFindings || !strings.Contains(stdout.String(), "Interrupted") || calls.Load() > 30 {
		t.Errorf("status %d after %d calls: %s%s", status, calls.Load(), &stdout, &stderr)
	}
}

func TestCalibrateRefusesBadInput(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	fine := work(func() bool { return calls.Add(1) > 0 }).overHTTP(t)
	login := httptest.NewServer(http.RedirectHandler("/login?token=secret", http.StatusFound))
	defer login.Close()
	for want, args := range map[string][]string{
		"status 302, a redirect":     {login.URL},
		`expected "<target>"`:        {},
		"write the target as":        {strings.TrimPrefix(fine, "http://")},
		"pkg.Service/Method":         {"grpc://" + testserver.FreeAddr(t) + "/pkg.Service"},
		"--start must be below":      {fine, "--start=50", "--max=20"},
		"and both from 1":            {fine, "--start=NaN"},
		"--step must be":             {fine, "--step=0s"},
		"timeout must be":            {fine, "--timeout=0s"},
		"'Name: value'":              {fine, "-H", "nonsense"},
		"not an HTTP method":         {fine, "-X", "G T"},
		"must end in .svg":           {fine, "--plot=a.txt"},
		"not in a folder":            {fine, "--plot", filepath.Join(t.TempDir(), "absent", "a.svg")},
		"3 of 3 calls got status 50": {work(func() bool { return false }).overHTTP(t)},
		"connection refused":         {"http://" + testserver.FreeAddr(t) + "/?token=secret"},
	} {
		got := spillway(t, append([]string{"calibrate"}, args...)...)
		if got.status != exitUsage || !strings.Contains(got.stderr, want) || strings.Contains(got.stderr, "secret") {
			t.Errorf("%q: want %q, got %+v", args, want, got)
		}
	}
	if calls.Load() != 0 {
		t.Errorf("bad usage sent %d calls", calls.Load())
	}
}
