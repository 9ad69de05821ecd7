package main

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/policy"
)

func TestInit(t *testing.T) {
	t.Chdir(t.TempDir())
	const name = "shop: #1 {eu}"
	if got := spillway(t, "init", "--service", name); got.status != exitFine {
		t.Fatalf("got %+v", got)
	}
	if got := spillway(t, "init"); got.status != exitUsage || !strings.Contains(got.stderr, "exists already") {
		t.Errorf("a second init: got %+v", got)
	}
	centreStep(t, exitFine, "1 file, no findings", "check")
	centreStep(t, exitUsage, "is a folder; name its policy files, as in *.yaml", "check", ".")
	if cfg, err := parsePolicyAt("spillway.yaml"); err != nil || cfg.Service != name {
		t.Errorf("got service %q and %v", cfg.Service, err)
	}

	uncommented := regexp.MustCompile(`(?m)^( +)# `).ReplaceAllString(spillway(t, "init", "-").stdout, "$1")
	if cfg, err := policy.Parse([]byte(uncommented)); err != nil || len(cfg.Outbound.Rules) != 1 {
		t.Fatalf("%v in\n%s", err, uncommented)
	}
	if err := os.WriteFile("full.yaml", []byte(uncommented), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := spillway(t, "check", "spillway.yaml", "full.yaml"); got.stdout != "2 files, no findings\n" {
		t.Errorf("got %+v", got)
	}
}

func TestInitWritesTheFormatThatTheNamePromises(t *testing.T) {
	t.Chdir(t.TempDir())
	var settings []string
	for _, name := range []string{"a.yml", "a.json"} {
		centreStep(t, exitFine, "Wrote", "init", name, "--service=shop")
		cfg, err := parsePolicyAt(name)
		if text, _ := os.ReadFile(name); err != nil || json.Valid(text) != (name == "a.json") {
			t.Fatalf("%s holds %s: %v", name, text, err)
		}
		read, _ := json.Marshal(cfg)
		settings = append(settings, string(read))
	}
	if settings[0] != settings[1] {
		t.Errorf("the two differ:\n%s\n%s", settings[0], settings[1])
	}
	centreStep(t, exitUsage, "must end in .yaml", "init", "a.toml")
	centreStep(t, exitUsage, "--service", "init", "storefront")
}
