package main

import (
	"math"
	"path/filepath"
	"testing"
)

func TestAPlanOffersItsLoad(t *testing.T) {
	s := scenario{workload: pool, burst: 5, stages: []stage{{length: sec}, {load: 2, length: 50 * sec}}}
	calls := plan(s, 400, 1)
	if math.Abs(float64(len(calls))/40_000-1) > 0.05 || calls[0].due < sec || calls[len(calls)-1].due > s.length() {
		t.Errorf("%d calls from %v to %v, want about 40000 in the second stage", len(calls), calls[0].due, calls[len(calls)-1].due)
	}
}

func TestFiguresCountOnlyAnswers(t *testing.T) {
	tr := trial{stages: []stage{{load: 2, length: 5 * sec}}, capacity: 500}
	for due := 0 * ms; due < 5*sec; due += ms {
		c := call{due: due, outcome: served, latency: 30 * ms}
		if due%(2*ms) == 0 {
			c.outcome, c.latency = refused, ms
		} else if due < 1500*ms {
			c.latency = 400 * ms
		}
		tr.calls = append(tr.calls, c)
	}
	r := tr.rows()[0]
	// The answers to the last 30 ms of calls come after the stage.
	if r.figures != (figures{99.4, 400}) || r.Later != (figures{100, 30}) || r.Refused != 2500 || r.Settled == nil || *r.Settled != 1.5 {
		t.Errorf("row = %+v, want 99.4%% at 400 ms, then 100%% at 30 ms, 2500 refused, settled in 1.5 s", r)
	}
}

func TestRecordingReplacesOneTrial(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	for _, r := range []row{{Guard: spillway, Served: 1}, {Guard: unguarded, Served: 2}, {Guard: spillway, Served: 3}} {
		if err := record(path, []row{r}); err != nil {
			t.Fatal(err)
		}
	}
	if rows, err := readResults(path); err != nil || len(rows) != 2 || rows[0].Served != 2 || rows[1].Served != 3 {
		t.Errorf("rows = %+v, %v", rows, err)
	}
}
