//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"
)

// server is a redis-server that keeps nothing on disk.
type server struct {
	addr, dir string
	cmd       *exec.Cmd
	admin     *redis.Client
}

func newServer() *server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	check(listener.Close())
	s := &server{addr: listener.Addr().String(), dir: must(os.MkdirTemp("", "spillway-cluster"))}
	s.admin = s.client()
	s.start()
	return s
}

// client has go-redis's defaults.
func (s *server) client() *redis.Client { return redis.NewClient(&redis.Options{Addr: s.addr}) }

func (s *server) start() {
	host, port, err := net.SplitHostPort(s.addr)
	check(err)
	s.cmd = exec.Command("redis-server", "--bind", host, "--port", port, "--save", "", "--dir", s.dir)
	check(s.cmd.Start())
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		conn, err := net.Dial("tcp", s.addr)
		if err == nil {
			check(conn.Close())
			return
		}
		if time.Now().After(end) {
			panic(err)
		}
	}
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill() // It may be gone already.
	_ = s.cmd.Wait()         // A killed server exits with an error.
}

func (s *server) close() {
	s.kill()
	check(os.RemoveAll(s.dir))
}

func (s *server) flush() { check(s.admin.FlushAll(context.Background()).Err()) }

// scripts counts the scripts that Redis has been sent.
func (s *server) scripts() (total int) {
	stats := must(s.admin.InfoMap(context.Background(), "commandstats").Result())["Commandstats"]
	for _, name := range []string{"cmdstat_evalsha", "cmdstat_eval"} {
		var calls int
		_, _ = fmt.Sscanf(stats[name], "calls=%d", &calls) // None yet, if it is absent.
		total += calls
	}
	return total
}
