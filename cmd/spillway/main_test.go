package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// result is what one run of the command did.
type result struct {
	status         int
	stdout, stderr string
}

// spillway runs the command in this process.
func spillway(t *testing.T, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(t.Context(), args, &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

func TestHelpAndVersion(t *testing.T) {
	for args, want := range map[string]string{
		"--help": "Usage: spillway <command>", "help": "Usage: spillway <command>", "help queue list": "Usage: spillway queue list",
		"--version": "built with go", "version": "built with go",
	} {
		if got := spillway(t, strings.Fields(args)...); got.status != exitFine || !strings.Contains(got.stdout, want) || got.stderr != "" {
			t.Errorf("%s: got %+v", args, got)
		}
	}
	centreStep(t, exitUsage, "Commands:")
	centreStep(t, exitUsage, "nonsense", "help", "nonsense")
	centreStep(t, exitUsage, "Usage: spillway push <service> <file>", "push", "spillway.yaml")
	centreStep(t, exitUsage, "Run `spillway help queue list`", "queue", "list")
	centreStep(t, exitUsage, "Run `spillway help rollback`", "rollback", "shop", "--version", "3")
}

func TestBadUsage(t *testing.T) {
	for _, arg := range []string{"--nonsense", "nonsense"} {
		got := spillway(t, arg)
		if got.status != exitUsage || !strings.Contains(got.stderr, arg) || got.stdout != "" {
			t.Errorf("%s: got %+v", arg, got)
		}
	}
}

func TestExitStatus(t *testing.T) {
	for _, c := range []struct {
		err    error
		status int
		stderr string
	}{
		{nil, exitFine, ""},
		{errFindings, exitFindings, ""},
		{fmt.Errorf("two %w", errFindings), exitFindings, "spillway: two findings\n"},
		{errors.New("no such file"), exitUsage, "spillway: no such file\n"},
	} {
		var stderr strings.Builder
		if status := exitStatus(c.err, &stderr); status != c.status || stderr.String() != c.stderr {
			t.Errorf("%v: got %d and %q", c.err, status, stderr.String())
		}
	}
}
