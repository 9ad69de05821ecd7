//go:build unix

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
)

func TestASignalledDrillLeavesThePolicyFileAsItWas(t *testing.T) {
	const child = "SPILLWAY_TEST_SIGNALLED_DRILL"
	if file := os.Getenv(child); file != "" {
		os.Args = []string{"spillway", "drill", file, "--only=dead", "--plot="}
		main()
	}
	t.Parallel()
	// Under nohup, the children would otherwise inherit an ignored SIGHUP.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// A closing terminal can send its signal twice.
	for _, signals := range [][]os.Signal{{syscall.SIGINT}, {syscall.SIGTERM}, {syscall.SIGHUP, syscall.SIGHUP}} {
		d := startDrilled(t, drilledProtected, byPolicy)
		target := d.policyFile + ".target"
		must(os.Rename(d.policyFile, target))
		must(os.Symlink(target, d.policyFile))
		if os.Getuid() == 0 {
			must(os.Chown(target, 4321, 8765))
		}
		before, err := os.Stat(target)
		must(err)

		command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), child+"="+d.drillFile)
		must(command.Start())
		d.awaitFault(t)
		for _, s := range signals {
			must(command.Process.Signal(s))
		}
		_ = command.Wait() // Its status is checked below.

		if text, _ := os.ReadFile(target); command.ProcessState.ExitCode() != exitFindings || string(text) != drilledProtected {
			t.Errorf("%v: %v, and the policy is\n%s", signals, command.ProcessState, text)
		}
		after, err := os.Stat(d.policyFile)
		must(err)
		was, is := before.Sys().(*syscall.Stat_t), after.Sys().(*syscall.Stat_t)
		if !os.SameFile(before, after) || is.Uid != was.Uid || is.Gid != was.Gid || is.Mode != was.Mode {
			t.Errorf("%v: the file was %+v, and is %+v", signals, was, is)
		}
	}
}
