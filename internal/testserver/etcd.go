package testserver

import (
	"fmt"
	"strings"
	"testing"
)

// Etcd is a member of an etcd cluster, whose data outlives a restart.
type Etcd struct {
	*Process
	// URL is where clients connect.
	URL string
	// DataDir is where it keeps its data.
	DataDir string
	addr    string
	args    []string
}

// StartEtcd runs a cluster of one until the test ends. It serves TLS if the flags, which
// are etcd's own, give it a --cert-file.
func StartEtcd(t testing.TB, flags ...string) *Etcd {
	t.Helper()
	return StartEtcdCluster(t, 1, flags...)[0]
}

// StartEtcdCluster is StartEtcd for several members.
func StartEtcdCluster(t testing.TB, size int, flags ...string) (members []*Etcd) {
	t.Helper()
	var peers []string
	for i := range size {
		peers = append(peers, fmt.Sprintf("member%d=http://%s", i, FreeAddr(t)))
	}
	for _, peer := range peers {
		members = append(members, startMember(t, peer, peers, flags))
	}
	return members
}

func startMember(t testing.TB, self string, all, flags []string) *Etcd {
	t.Helper()
	addr := FreeAddr(t)
	name, peer, _ := strings.Cut(self, "=")
	e := &Etcd{URL: "http://" + addr, DataDir: t.TempDir(), addr: addr}
	if strings.Contains(strings.Join(flags, " "), "--cert-file") {
		e.URL = "https://" + addr
	}
	e.args = append([]string{
		"--name", name, "--data-dir", e.DataDir,
		"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", strings.Join(all, ","),
		"--heartbeat-interval", "20", "--election-timeout", "200",
	}, flags...)
	e.Restart(t)
	return e
}

// Restart runs a stopped etcd again, on the same address and data.
func (e *Etcd) Restart(t testing.TB) {
	t.Helper()
	e.Process = Start(t, e.addr, "etcd", e.args...)
}
