package redisx_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// These turn the test binary into a worker that can be killed.
const (
	workerRedisVariable  = "SPILLWAY_TEST_WORKER_REDIS"
	workerTargetVariable = "SPILLWAY_TEST_WORKER_TARGET"
)

// runWorkerProcess delivers each call's key as a line, and waits for a byte in
// answer. It exits when the test hangs up.
func runWorkerProcess(redisAddr, target string) {
	conn := must(net.Dial("tcp", target))
	var turn sync.Mutex
	spool := redisx.NewSpool(redis.NewClient(&redis.Options{Addr: redisAddr}),
		quiet, redisx.WithConcurrency(64), redisx.WithClaimAfter(2*time.Second))
	spool.Work(context.Background(), "shop", "points", func(_ context.Context, call policy.QueuedCall) error {
		turn.Lock()
		defer turn.Unlock()
		must(fmt.Fprintln(conn, call.Key))
		must(io.ReadFull(conn, make([]byte, 1)))
		return nil
	})
}

// receiver is the dependency of the workers.
type receiver struct {
	keys       sync.Map
	deliveries atomic.Int64
}

// startWorker runs a worker process. After quota deliveries its calls are left
// unanswered and uncounted, and stuck is closed.
func (r *receiver) startWorker(t *testing.T, redisAddr string, quota int) (kill func(), stuck <-chan struct{}) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), workerRedisVariable+"="+redisAddr, workerTargetVariable+"="+listener.Addr().String())
	check(t, cmd.Start())
	conn := must(listener.Accept())
	kill = sync.OnceFunc(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), conn.Close() })
	t.Cleanup(kill)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(conn); lines.Scan() && quota > 0; quota-- {
			r.keys.Store(lines.Text(), true)
			r.deliveries.Add(1)
			_, _ = conn.Write([]byte{1}) // The worker may have been killed.
		}
	}()
	return kill, done
}

func TestNoAcknowledgedCallIsLostToSIGKILL(t *testing.T) {
	const calls = 10000
	server := testserver.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	spool := redisx.NewSpool(closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 64})))

	// Redis is killed under the writers. A call that got an error is not tried
	// again: only acknowledged ones are promised.
	var next, count atomic.Int64
	var acknowledged sync.Map
	var writers sync.WaitGroup
	for range 64 {
		writers.Go(func() {
			for count.Load() < calls && t.Context().Err() == nil {
				key := strconv.FormatInt(next.Add(1), 10)
				if spool.Enqueue(t.Context(), call(key), 2*calls) != nil {
					time.Sleep(50 * time.Millisecond)
					continue
				}
				acknowledged.Store(key, true)
				count.Add(1)
			}
		})
	}
	eventually(t, "a third are stored", func() bool { return count.Load() > calls/3 })
	server.Stop()
	server.Start()
	writers.Wait()

	// A worker is killed with calls in its hands, and Redis under the next one.
	var r receiver
	kill, stuck := r.startWorker(t, server.Addr, calls/3)
	<-stuck
	kill()
	r.startWorker(t, server.Addr, 10*calls)
	eventually(t, "two thirds are delivered", func() bool { return r.deliveries.Load() > 2*calls/3 })
	server.Stop()
	server.Start()
	awaitLength(t, spool, 0, 0)

	lost := 0
	for key := range acknowledged.Range {
		if _, ok := r.keys.Load(key); !ok {
			lost++
		}
	}
	t.Logf("%d acknowledged, %d deliveries, %d lost", count.Load(), r.deliveries.Load(), lost)
	if lost > 0 {
		t.Errorf("%d acknowledged calls were lost", lost)
	}
}
