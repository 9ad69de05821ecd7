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

func TestHelp(t *testing.T) {
	got := spillway(t, "--help")
	if got.status != exitFine || !strings.Contains(got.stdout, "Usage: spillway") || got.stderr != "" {
		t.Errorf("got %+v", got)
	}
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
