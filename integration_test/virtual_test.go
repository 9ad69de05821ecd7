package integration_test

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// virtual is each in virtual time, for tests whose connections are in memory.
func virtual(t *testing.T, kinds []kind, test func(*testing.T, kind)) {
	each(t, kinds, func(t *testing.T, k kind) { synctest.Test(t, func(t *testing.T) { test(t, k) }) })
}

const memoryURL = "http://dep.test"

// memoryHTTP is httpServer over connections in memory. The server is at memoryURL.
func memoryHTTP(t *testing.T, k kind, client, server *policy.Engine, h http.Handler) *http.Client {
	if server != nil {
		h = httpmw.Middleware(server)(h)
	}
	var protocols http.Protocols
	protocols.SetHTTP1(k == http1)
	protocols.SetUnencryptedHTTP2(k == http2)
	var network memnet.Network
	s := &http.Server{Handler: h, Protocols: &protocols, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	listener := network.Listen("dep.test:80")
	go func() { _ = s.Serve(listener) }()
	base := &http.Transport{DialContext: network.DialContext, Protocols: &protocols}
	t.Cleanup(func() {
		s.Close()
		base.CloseIdleConnections()
	})
	if client == nil {
		return &http.Client{Transport: base}
	}
	return &http.Client{Transport: httpmw.Transport(client, base)}
}
