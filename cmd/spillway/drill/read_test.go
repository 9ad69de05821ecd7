package drill

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const soundPlan = `load:
  pages: {url: "http://127.0.0.1:1/", rate: 600/min}
dependencies:
  db: {policy: p.yaml, status: "http://127.0.0.1:1/"}
drills:
  - name: a
    dead: db
    expect: {breaker_opens: 1s, load: {pages: {success: 99.9%}}}
`

func TestParse(t *testing.T) {
	saved := "\ufeff---\r\n" + strings.ReplaceAll(soundPlan, "\n", "\r\n") + "---\r\n"
	for _, text := range []string{soundPlan, saved} {
		p, err := Parse([]byte(text), "dir")
		if err != nil {
			t.Fatal(err)
		}
		db, d := p.Dependencies["db"], p.Drills[0]
		if p.Load["pages"].Rate != 10 || db.Rule != "db" || db.Policy != filepath.Join("dir", "p.yaml") ||
			d.For != 10*time.Second || d.Expect.Load["pages"].Success != 0.999 {
			t.Errorf("got %+v", p)
		}
	}
}

func TestParseNamesEachMistake(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{soundPlan, "", "line 1: the drill file is empty"},
		{soundPlan, "{}", "load: name at least one"},
		{soundPlan, soundPlan + "---\n" + soundPlan, "a second document"},
		{soundPlan, strings.Repeat("#", maxFileSize+1), "at most 1 MiB"},
		{soundPlan, soundPlan + "  - {name: a, dead: db}", "line 9: drills[1]: give it a name of its own"},
		{soundPlan, soundPlan + "  - {name: b, dead: db}", "drills[1].expect: a drill that expects nothing"},
		{"expect:", "expects:", `line 8: drills[0].expects: unknown key; did you mean "expect"?`},
		{"breaker_opens", "trips", "line 8: drills[0].expect.trips: unknown key; write one of: breaker_opens,"},
		{"1s,", "1,", `line 8: drills[0].expect.breaker_opens: 1 has no unit; write 1ms or 1s`},
		{"{success: 99.9%}", "99.9%", "drills[0].expect.load.pages: takes a mapping, with the keys success,"},
		{"{success: 99.9%}", "{fallback: stale}", `fallback: "stale" is neither on nor off`},
		{"{success: 99.9%}", "{success: 1, fallback: false}", "fallback: only true is checked"},
		{"rate:", "body: {id: 7}, rate:", "line 2: load.pages.body: takes one value"},
		{"  pages: {url", "  - {url", "line 1: load: takes a mapping of names"},
		{"600/min", "600", "line 2: load.pages.rate: 600 has no period"},
		{"600/min", "6/min", "line 2: load.pages: the rate must be from 1/s"},
		{"99.9%", "99.9", "line 8: drills[0].expect.load.pages.success: 99.9 without a % sign"},
		{"99.9%", "0", "success: must be above zero"},
		{"99.9%", "101%", "at most 100%"},
		{"success: 99.9%", "", "load.pages: expects nothing"},
		{`url: "http:`, `url: "ftp:`, "load.pages: write the target as"},
		{"policy: p.yaml", "listen: x", "dependencies.db: give either policy"},
		{`, status: "http://127.0.0.1:1/"`, "", "need a dependency that has a status page"},
		{"dead: db", "dead: bd", `"bd" is not a dependency; there are ["db"]`},
		{"dead: db", "slow: db", "slow and delay go together"},
		{"dead: db", "dead: db\n    burst: pages", "give one of slow, dead and burst"},
		{"dead: db", "burst: pages\n    times: .nan", `times: ".nan" is not a number`},
		{"dead: db", "burst: pages\n    times: 1", "times must be at least 2"},
		{"dead: db", "dead: db\n    for: 1h", "line 8: drills[0].for: must be at most 10m"},
		{"{pages: {s", "{page: {s", `"page" is not a load`},
		{"breaker_opens: 1s", "stampede: 150%", "give recovers too"},
	} {
		_, err := Parse([]byte(strings.Replace(soundPlan, c.old, c.new, 1)), "")
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestTheManualsDrillFileIsSound(t *testing.T) {
	page, err := os.ReadFile("../../../docs/command.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, _ := strings.Cut(string(page), "```yaml drill\n")
	text, _, _ = strings.Cut(text, "```")
	if _, err := Parse([]byte(text), ""); err != nil {
		t.Error(err)
	}
}
