package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is a Redis or Valkey server that can be stopped and started again.
type Redis struct {
	*Process
	Addr string

	t       testing.TB
	program string
	args    []string
}

// NewRedis prepares redis-server or valkey-server, with further arguments, on
// a free port. It does not start it.
func NewRedis(t testing.TB, program string, args ...string) *Redis {
	t.Helper()
	Find(t, program)
	addr := FreeAddr(t)
	common := []string{"--bind", "127.0.0.1", "--port", port(addr), "--dir", t.TempDir(), "--save", ""}
	return &Redis{Addr: addr, t: t, program: program, args: append(common, args...)}
}

// StartRedis runs redis-server until the test ends.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	return NewRedis(t, "redis-server", args...).Start()
}

// Start runs the server, on the port and the data of any earlier run, and waits
// until it has loaded them.
func (r *Redis) Start() *Redis {
	r.t.Helper()
	r.Process = Start(r.t, r.Addr, r.program, r.args...)
	awaitReply(r.t, r.Addr, "loading:0", "info", "persistence")
	return r
}

// Client returns a client with go-redis's defaults, closed when the test ends.
func (r *Redis) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.Addr})
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

// StartRedisCluster runs a Redis Cluster of three masters.
func StartRedisCluster(t testing.TB) []*Redis {
	t.Helper()
	const slots, masters = 16384, 3
	var nodes []*Redis
	for i := range masters {
		node := joinCluster(t, nodes)
		awaitReply(t, node.Addr, "OK", "cluster", "addslotsrange", i*slots/masters, (i+1)*slots/masters-1)
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		awaitReply(t, node.Addr, "cluster_state:ok", "cluster", "info")
	}
	return nodes
}

// AddRedisReplica adds a replica of master to a cluster.
func AddRedisReplica(t testing.TB, nodes []*Redis, master *Redis) *Redis {
	t.Helper()
	replica := joinCluster(t, nodes)
	awaitReply(t, replica.Addr, "cluster_state:ok", "cluster", "info")
	awaitReply(t, replica.Addr, "OK", "cluster", "replicate", master.Client().ClusterMyID(t.Context()).Val())
	awaitReply(t, replica.Addr, "master_link_status:up", "info", "replication")
	return replica
}

func joinCluster(t testing.TB, nodes []*Redis) *Redis {
	t.Helper()
	bus := port(FreeAddr(t))
	node := StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--repl-diskless-sync-delay", "0")
	for _, other := range nodes {
		awaitReply(t, other.Addr, "OK", "cluster", "meet", "127.0.0.1", port(node.Addr), bus)
	}
	return node
}

// RedisSentinel is a master, its replica and the Sentinel that watches them.
type RedisSentinel struct {
	Master, Replica *Redis
	// Addr is the Sentinel's address, and Name its name for the master.
	Addr, Name string
}

// StartRedisSentinel returns once the Sentinel could fail over.
func StartRedisSentinel(t testing.TB) RedisSentinel {
	t.Helper()
	s := RedisSentinel{Master: StartRedis(t, "--repl-diskless-sync-delay", "0"), Name: "main"}
	s.Replica = StartRedis(t, "--replicaof", "127.0.0.1", port(s.Master.Addr))
	awaitReply(t, s.Replica.Addr, "master_link_status:up", "info", "replication")

	s.Addr = FreeAddr(t)
	path := filepath.Join(t.TempDir(), "sentinel.conf")
	config := fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor %[2]s 127.0.0.1 %s 1\n"+
		"sentinel down-after-milliseconds %[2]s 1000\nsentinel failover-timeout %[2]s 3000\n",
		port(s.Addr), s.Name, port(s.Master.Addr))
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	Start(t, s.Addr, "redis-server", path, "--sentinel")
	awaitReply(t, s.Addr, "master-link-status ok", "sentinel", "replicas", s.Name)
	return s
}

// awaitReply repeats a command until its reply holds want.
func awaitReply(t testing.TB, addr, want string, command ...any) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2})
	defer client.Close()
	for end := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		reply, err := client.Do(context.Background(), command...).Result()
		if strings.Contains(fmt.Sprint(reply), want) {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("%v on %s: got %v, %v; want %s", command, addr, reply, err, strconv.Quote(want))
		}
	}
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // FreeAddr made it.
	return port
}
