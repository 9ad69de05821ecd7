package policy_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/fsnotify/fsnotify"
)

// The test runs itself again in a user namespace, whose limits are its own.
func TestFileIsFollowedWithNoInotifyInstanceFree(t *testing.T) {
	const child = "SPILLWAY_TEST_IN_NAMESPACE"
	if os.Getenv(child) == "" {
		command := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), child+"=1")
		command.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		output, err := command.CombinedOutput()
		if _, failed := errors.AsType[*exec.ExitError](err); failed {
			t.Fatalf("%v\n%s", err, output)
		}
		if err != nil || strings.Contains(string(output), "--- SKIP") {
			t.Skipf("no user namespace with limits of its own: %v\n%s", err, output)
		}
		return
	}

	if err := os.WriteFile("/proc/sys/user/max_inotify_instances", []byte("0"), 0); err != nil {
		t.Skip(err)
	}
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		watcher.Close()
		t.Skip("this kernel does not keep the limit")
	}
	f := newFollowedFile(t)
	f.write("policy.yaml", "service: first")
	f.open()
	f.write("policy.yaml", "service: second")
	f.awaitService("second")
}
