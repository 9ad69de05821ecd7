// Package testserver starts real servers on loopback for tests and benchmarks.
package testserver

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

// Find returns the path of a program. If it is absent the test is skipped, or
// failed where SPILLWAY_REQUIRE_SERVERS is set, as it is in CI.
func Find(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("SPILLWAY_REQUIRE_SERVERS") != "" {
		t.Fatalf("%s is required, and is not on PATH", program)
	}
	if err != nil {
		t.Skipf("%s is not on PATH", program)
	}
	return path
}

// FreeAddr returns a loopback address that nothing listens on. Its port is below
// those that the system hands out, so that no other socket is given it before a
// server starts there, or while that one is down.
func FreeAddr(t testing.TB) string {
	t.Helper()
	const first, count = 10_000, 20_000
	for range 100 {
		port := first + (os.Getpid()*211+int(portsTried.Add(1)))%count
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			defer listener.Close()
			return listener.Addr().String()
		}
	}
	t.Fatal("no port is free")
	return ""
}

var portsTried atomic.Int32

// Process is a running server.
type Process struct {
	*os.Process
	exited chan struct{}
}

// Start runs a program until the test ends, and waits for it to listen on addr.
func Start(t testing.TB, addr, program string, args ...string) *Process {
	t.Helper()
	cmd := exec.Command(Find(t, program), args...)
	cmd.Dir = t.TempDir()
	p := launch(t, addr, cmd)
	t.Cleanup(p.Stop)
	return p
}

// launch starts cmd, and waits for it to listen on addr.
func launch(t testing.TB, addr string, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(cmd.Dir, "output.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &Process{Process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // A killed server exits with an error.
		close(p.exited)
	}()
	if !p.listens(addr) {
		p.Stop()
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not listen on %s:\n%s", cmd.Args[0], addr, output)
	}
	return p
}

func (p *Process) listens(addr string) bool {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return conn.Close() == nil
		}
		select {
		case <-p.exited:
			return false
		case <-time.After(10 * time.Millisecond):
		}
	}
	return false
}

// Stop kills the server, as a crash would, and waits for it to go.
func (p *Process) Stop() {
	_ = p.Kill() // It may be gone already.
	<-p.exited
}
