package main

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

// The side-by-side run holds this drill to its rates, which a busy machine may miss.
func TestAFloodOfPhotosIsShedWithNoRule(t *testing.T) {
	t.Parallel()
	plan, err := drill.Parse(drillsFor("http://storefront", "http://status"), "")
	if err != nil {
		t.Fatal(err)
	}
	d := plan.Drills[slices.IndexFunc(plan.Drills, func(d drill.Drill) bool { return d.Burst == "photos" })]
	d.Expect.Recovers = time.Minute
	result, err := runDrill(t.Context(), settings{log: slog.New(slog.DiscardHandler)}, d)
	photos := result.Load["photos"]
	if err != nil || photos.Refused < 2*photos.Failed || photos.Good == 0 || result.Load["orders"].Refused > 0 {
		t.Errorf("got %+v, %v", result, err)
	}
	result.WriteText(t.Output())
}
