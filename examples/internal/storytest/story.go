// Package storytest holds the checks that both demos must pass.
package storytest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/examples/internal/story"
)

// Statuses are one transport's names for the answers in the story.
type Statuses struct {
	OK, NotFound, Limited, Down string
}

// Story plays a demo, and checks that each act shows what it is there to show.
func Story(t *testing.T, demo story.Demo, s Statuses) {
	t.Helper()
	told := play(t, demo, "")
	acts := regexp.MustCompile(`\n\d\. `).Split(told, -1)[1:]
	wanted := [][]string{
		{`got +30 × ` + s.OK + `\n`, `did +nothing`, `saw +30 `, `is +closed`},
		{`got +40 × ` + s.NotFound + `\n`, `did +nothing`, `saw +40 `, `is +closed`},
		{`× ` + s.OK, `× ` + s.Limited, `inbound reject \(rate_limited\)`, `saw +[2-9]\d `, `is +closed`},
		{`breaker trips on`, `× ` + s.Down, `× refused without`, `outbound reject \(breaker_open\)`, `saw +1\d `},
		{`(?s)traffic returns.*breaker closes`, `× ` + s.OK, `is +closed`},
	}
	if len(acts) != len(wanted) {
		t.Fatalf("the story has %d acts:\n%s", len(acts), told)
	}
	// The burst may spend the retry budget, and leave none for the outage.
	if !strings.Contains(acts[2]+acts[3], "× retry") {
		t.Errorf("nothing was retried:\n%s", told)
	}
	for i, patterns := range wanted {
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(acts[i]) {
				t.Errorf("act %d does not match %q:\n%s", i+1, pattern, acts[i])
			}
		}
	}
}

func play(t *testing.T, demo story.Demo, endpoint string) string {
	t.Helper()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
	var told strings.Builder
	if err := story.Play(t.Context(), &told, demo); err != nil {
		t.Fatalf("%v, after:\n%s", err, &told)
	}
	return told.String()
}
