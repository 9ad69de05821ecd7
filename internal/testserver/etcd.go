package testserver

import (
	"strings"
	"testing"
)

// Etcd is a one-member etcd cluster whose data outlives a restart.
type Etcd struct {
	*Process
	// URL is where clients connect.
	URL string
	// DataDir is where it keeps its data.
	DataDir string
	addr    string
	args    []string
}

// StartEtcd runs etcd until the test ends. It serves TLS if the flags, which
// are etcd's own, give it a --cert-file.
func StartEtcd(t testing.TB, flags ...string) *Etcd {
	t.Helper()
	addr, peer := FreeAddr(t), "http://"+FreeAddr(t)
	e := &Etcd{URL: "http://" + addr, DataDir: t.TempDir(), addr: addr}
	if strings.Contains(strings.Join(flags, " "), "--cert-file") {
		e.URL = "https://" + addr
	}
	e.args = append([]string{
		"--name", "test", "--data-dir", e.DataDir,
		"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "test=" + peer,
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
