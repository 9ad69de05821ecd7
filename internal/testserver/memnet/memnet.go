// Package memnet is a network in memory, for tests under testing/synctest, whose clock
// real sockets would stall. It fails as TCP does, with the same errors: dials are
// refused, and connections are reset or go silent.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
)

const (
	firstClientPort = 32768
	clientPorts     = 28000
	// backlog is how many connections may wait to be accepted.
	backlog = 128
)

// Network joins dialers to listeners by address, which is any "host:port". The zero
// value is ready, and safe for concurrent use. Make it inside the synctest bubble.
type Network struct {
	mu    sync.Mutex
	hosts map[string]*host
	dials int
}

// host is the state of one address.
type host struct {
	listener *listener
	down     bool
	open     map[*link]struct{}
}

// host needs n.mu.
func (n *Network) host(addr string) *host {
	if n.hosts == nil {
		n.hosts = map[string]*host{}
	}
	if n.hosts[addr] == nil {
		n.hosts[addr] = &host{open: map[*link]struct{}{}}
	}
	return n.hosts[addr]
}

// Listen takes the dials to addr, in place of any earlier listener. Its connections are *Conn.
func (n *Network) Listen(addr string) net.Listener {
	l := &listener{addr: tcpAddr(addr), waiting: make(chan *Conn, backlog), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.host(addr).listener = l
	return l
}

// DialContext fits http.Transport. The server sees the client at 127.0.0.1.
func (n *Network) DialContext(ctx context.Context, _, addr string) (net.Conn, error) {
	return n.Dial(ctx, addr)
}

// Dial fits grpc.WithContextDialer, with a target such as "passthrough:///host:port".
func (n *Network) Dial(ctx context.Context, addr string) (net.Conn, error) {
	return n.DialFrom(ctx, "127.0.0.1", addr)
}

// DialFrom is Dial for a client that the server sees at ip.
func (n *Network) DialFrom(ctx context.Context, ip, addr string) (net.Conn, error) {
	failed := func(cause error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: tcpAddr(addr), Err: cause}
	}
	if ctx.Err() != nil {
		return failed(ctx.Err())
	}
	refused := os.NewSyscallError("connect", syscall.ECONNREFUSED)

	n.mu.Lock()
	h := n.host(addr)
	to := h.listener
	if to == nil || h.down {
		n.mu.Unlock()
		return failed(refused)
	}
	n.dials++
	from := &net.TCPAddr{IP: net.ParseIP(ip), Port: firstClientPort + n.dials%clientPorts}
	l := newLink(from, to.addr, func(l *link) {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(h.open, l)
	})
	h.open[l] = struct{}{}
	n.mu.Unlock()

	err := to.offer(ctx, &l.server, refused)
	if err != nil {
		l.client.Cut()
		return failed(err)
	}
	return &l.client, nil
}

// Down cuts the connections to addr and refuses dials until Up, as a process that has died.
func (n *Network) Down(addr string) {
	n.Refuse(addr)
	n.Cut(addr)
}

// Refuse refuses dials to addr until Up, and leaves its open connections alone.
func (n *Network) Refuse(addr string) { n.setDown(addr, true) }

// Up ends Down or Refuse.
func (n *Network) Up(addr string) { n.setDown(addr, false) }

func (n *Network) setDown(addr string, down bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.host(addr).down = down
}

// Cut resets every open connection to addr. New ones are well.
func (n *Network) Cut(addr string) {
	for _, c := range n.Conns(addr) {
		c.Cut()
	}
}

// Silence makes every open connection to addr lose what is sent. New ones are well.
func (n *Network) Silence(addr string) {
	for _, c := range n.Conns(addr) {
		c.Silence()
	}
}

// Conns returns the server's ends of the open connections to addr, in no order.
func (n *Network) Conns(addr string) []*Conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	var conns []*Conn
	for l := range n.host(addr).open {
		conns = append(conns, &l.server)
	}
	return conns
}

// tcpAddr is the address that sockets report. A host that is a name is at 127.0.0.1.
func tcpAddr(addr string) *net.TCPAddr {
	parsed, err := netip.ParseAddrPort(addr)
	if err != nil {
		_, port, _ := net.SplitHostPort(addr)
		parsed, _ = netip.ParseAddrPort("127.0.0.1:" + port)
	}
	return net.TCPAddrFromAddrPort(parsed)
}

type listener struct {
	addr    *net.TCPAddr
	waiting chan *Conn
	closed  chan struct{}
	closing sync.Once
}

// offer puts c in the backlog, or returns refused if the listener is closed.
func (l *listener) offer(ctx context.Context, c *Conn, refused error) error {
	select {
	case l.waiting <- c:
	case <-l.closed:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-l.closed:
		return refused
	default:
		return nil
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.waiting:
		return c, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.addr, Err: net.ErrClosed}
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	for {
		select {
		case c := <-l.waiting:
			c.Cut()
		default:
			return nil
		}
	}
}

func (l *listener) Addr() net.Addr { return l.addr }
