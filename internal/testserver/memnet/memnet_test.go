package memnet_test

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/spillway/spillway/internal/testserver/memnet"
)

const addr = "store:80"

func connect(t *testing.T, network *memnet.Network) (client, server net.Conn) {
	t.Helper()
	listener := network.Listen(addr)
	client, err := network.DialFrom(t.Context(), "10.0.0.7", addr)
	if err != nil {
		t.Fatal(err)
	}
	server, err = listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	return client, server
}

func TestIsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, server := connect(t, new(memnet.Network))
		return client, server, func() { _, _ = client.Close(), server.Close() }, nil
	})
}

func TestFailsAsTCPDoes(t *testing.T) {
	for name, c := range map[string]struct {
		harm       func(*memnet.Network, string)
		read, dial error
	}{
		"down":    {(*memnet.Network).Down, syscall.ECONNRESET, syscall.ECONNREFUSED},
		"cut":     {(*memnet.Network).Cut, syscall.ECONNRESET, nil},
		"refuse":  {(*memnet.Network).Refuse, nil, syscall.ECONNREFUSED},
		"silence": {(*memnet.Network).Silence, os.ErrDeadlineExceeded, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var network memnet.Network
				client, server := connect(t, &network)
				_, _ = server.Write([]byte("sent"))
				c.harm(&network, addr)
				_ = server.Close()

				_ = client.SetDeadline(time.Now().Add(time.Hour))
				got, err := io.ReadAll(client)
				if string(got) != "sent" || !errors.Is(err, c.read) {
					t.Errorf("read %q, %v; want what was sent, and %v", got, err, c.read)
				}
				_, err = network.Dial(t.Context(), addr)
				if !errors.Is(err, c.dial) {
					t.Errorf("dial: %v, want %v", err, c.dial)
				}
				network.Up(addr)
				_, err = network.Dial(t.Context(), addr)
				if err != nil {
					t.Errorf("dial once it is up: %v", err)
				}
			})
		})
	}
}
