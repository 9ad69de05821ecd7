package config_test

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/yamlfile/keys"
)

func referencePage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(page), "\r\n", "\n")
}

// referenceDefaults returns the Default column by heading, then by key.
func referenceDefaults(t *testing.T) map[string]map[string]string {
	rows, heading, inTable := map[string]map[string]string{}, "", false
	for line := range strings.Lines(referencePage(t)) {
		switch cells := strings.Split(line, "|"); {
		case strings.HasPrefix(line, "## "):
			if heading = strings.TrimSpace(line[3:]); heading == "Matching" {
				heading = "Rules"
			}
		case strings.HasPrefix(line, "| Key | Default |"):
			if inTable = true; rows[heading] == nil {
				rows[heading] = map[string]string{}
			}
		case len(cells) == 1:
			inTable = false
		case inTable && cells[1] != "---":
			for key := range strings.SplitSeq(cells[1], ",") {
				rows[heading][strings.Trim(key, " `")] = strings.TrimSpace(cells[2])
			}
		}
	}
	return rows
}

func TestReferenceHasEveryKeyAndNoOther(t *testing.T) {
	rows := referenceDefaults(t)
	headings := map[string]string{"Config": "Top level", "Section": "Sections", "Rule": "Rules", "Limit": "Limits", "Override": "Overrides"}
	walked := map[string]bool{"Rate": true, "Delay": true, "Time": true, "Prefix": true, "Tier": true}
	var walk func(typ reflect.Type, heading, prefix string)
	walk = func(typ reflect.Type, heading, prefix string) {
		for _, k := range keys.Of(typ) {
			if _, listed := rows[heading][prefix+k.Name]; !listed && k.Name != "trust" && k.Name != "cluster" {
				t.Errorf("%s%s is missing under %q", prefix, k.Name, heading)
			}
			delete(rows[heading], prefix+k.Name)
			inner := k.Type
			if inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice {
				inner = inner.Elem()
			}
			if inner.Kind() != reflect.Struct || walked[inner.Name()] {
				continue
			}
			walked[inner.Name()] = true
			if own := cmp.Or(headings[inner.Name()], inner.Name()); rows[own] != nil {
				walk(inner, own, "")
			} else {
				walk(inner, heading, k.Name+".")
			}
		}
	}
	walk(reflect.TypeFor[config.Config](), "Top level", "")
	for heading, left := range rows {
		for key := range left {
			t.Errorf("%s, under %q, is not a key", key, heading)
		}
	}
}

// Writing a documented default must change nothing.
func TestReferenceDefaultsAreTrue(t *testing.T) {
	rule := func(keys string) string { return "outbound: {defaults: {" + keys + "}}" }
	templates := map[string]string{
		"Top level": "{%s}", "Sections": "inbound: {%s}", "Rules": rule("%s"), "Limits": rule("limits: {rate: 5/s, %s}"), "Bulkhead": rule("bulkhead: {max: 1, %s}"),
		"Retry": rule("retry: {%s}"), "Hedge": rule("hedge: {%s}"), "Breaker": rule("breaker: {<<: {failure_ratio: 50%%}, %s}"),
		"Fallback": rule("fallback: {<<: {stale: off}, %s}"), "Fault": rule("fault: {status: 503, until: 2030-01-01Z, %s}"),
	}
	// An unset Toggle that is off by default stays zero.
	inForce := func(text string) string {
		return strings.ReplaceAll(dumped(t, parsedPolicy(t, text).Resolved()), ":-1", ":0")
	}
	checked := 0
	for heading, rows := range referenceDefaults(t) {
		for key, value := range rows {
			if !strings.HasPrefix(value, "`") {
				continue
			}
			template, bare, written := templates[heading], "", key+": "+strings.Trim(value, "`")
			if parent, rest, nested := strings.Cut(written, "."); nested {
				bare, written = parent+": {}", parent+": {"+rest+"}"
			}
			if key == "shed" || key == "headers" {
				template = strings.Replace(template, "outbound", "inbound", 1)
			}
			if inForce(fmt.Sprintf(template, written)) != inForce(fmt.Sprintf(template, bare)) {
				t.Errorf("%s: the default of %s is not %s", heading, key, value)
			}
			checked++
		}
	}
	if checked < 50 {
		t.Errorf("only %d defaults were checked", checked)
	}
}

func TestReferenceExamplesParse(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(referencePage(t), -1)
	if len(blocks) == 0 {
		t.Fatal("no examples")
	}
	for _, block := range blocks {
		parsedPolicy(t, block[1])
	}
}
