package main

import (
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
