package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// A process is a running server and a client of it.
type process struct {
	*client
	// other has an address of its own.
	other   *client
	command *exec.Cmd
	stdin   io.Closer
}

// start gives the server one core and this process the other, unless the
// workload needs both.
func start(ctx context.Context, s scenario, g guard, speed float64) (*process, error) {
	ours, theirs := "0", "1"
	if s.workload.cores > 1 {
		ours, theirs = "0,1", "0,1"
	}
	if out, err := exec.CommandContext(ctx, "taskset", "-acp", ours, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pinning the load generator: %w: %s", err, out)
	}
	runtime.GOMAXPROCS(1)

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &process{command: exec.CommandContext(ctx, "taskset", "-c", theirs, self, "serve", s.name, string(g), fmt.Sprint(speed))}
	p.command.Stderr = os.Stderr
	p.stdin, err = p.command.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := p.command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	var address string
	_, err = fmt.Fscanln(stdout, &address)
	if err == nil {
		p.client, err = dial(s, g, nil, address)
	}
	if err == nil {
		p.other, err = dial(s, g, net.IPv4(127, 0, 0, 2), address)
	}
	if err != nil {
		p.kill()
		return nil, fmt.Errorf("starting the server: %w", err)
	}
	return p, nil
}

func (p *process) clientFor(f flow) *client {
	if f.otherClient {
		return p.other
	}
	return p.client
}

// pause stops every thread of the server, as a collector's pause does.
func (p *process) pause(d time.Duration) error {
	err := p.command.Process.Signal(syscall.SIGSTOP)
	time.Sleep(d)
	return errors.Join(err, p.command.Process.Signal(syscall.SIGCONT))
}

func (p *process) stop() {
	_ = errors.Join(p.close(), p.other.close())
	p.kill()
}

// kill does not wait for the backlog of a server that has collapsed.
func (p *process) kill() {
	_ = p.stdin.Close()
	_ = p.command.Process.Kill()
	_ = p.command.Wait()
}
