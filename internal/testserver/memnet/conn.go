package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// window is how many unread bytes make a write wait. It is large because HTTP/2 writes
// under a mutex, and a goroutine that waits for a mutex stalls a synctest clock.
const window = 4 << 20

// link is a connection with its two ends.
type link struct {
	mu             sync.Mutex
	changed        sync.Cond
	client, server Conn
	cut, silent    bool
	// forget is called, without mu, once the link can carry nothing more.
	forget func(*link)
}

func newLink(from, to net.Addr, forget func(*link)) *link {
	l := &link{forget: forget}
	l.changed.L = &l.mu
	l.client = Conn{link: l, peer: &l.server, addr: from}
	l.server = Conn{link: l, peer: &l.client, addr: to}
	return l
}

// change runs f under the lock, and wakes whoever waits.
func (l *link) change(f func()) {
	l.mu.Lock()
	f()
	over := l.cut || l.client.closed && l.server.closed
	l.changed.Broadcast()
	l.mu.Unlock()
	if over {
		l.forget(l)
	}
}

// wait needs l.mu, and returns at the next change or at the deadline, if there is one.
func (l *link) wait(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { l.change(func() {}) }).Stop()
	}
	l.changed.Wait()
}

// Conn is one end of a connection. Writes are buffered, as a socket's are.
type Conn struct {
	link            *link
	peer            *Conn
	addr            net.Addr
	unread          bytes.Buffer
	closed          bool
	readBy, writeBy time.Time
}

// Cut resets the connection. Each end reads what was already sent, and then ECONNRESET.
func (c *Conn) Cut() { c.link.change(func() { c.link.cut = true }) }

// Silence loses all that either end sends from now on, its closing included.
func (c *Conn) Silence() { c.link.change(func() { c.link.silent = true }) }

func (c *Conn) Read(p []byte) (int, error) {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.failure("read", net.ErrClosed)
		case passed(c.readBy):
			return 0, c.failure("read", os.ErrDeadlineExceeded)
		case c.unread.Len() > 0 || len(p) == 0:
			if c.unread.Len() >= window {
				l.changed.Broadcast()
			}
			return c.unread.Read(p)
		case l.cut:
			return 0, c.failure("read", os.NewSyscallError("read", syscall.ECONNRESET))
		case c.peer.closed && !l.silent:
			return 0, io.EOF
		}
		l.wait(c.readBy)
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.failure("write", net.ErrClosed)
		case passed(c.writeBy):
			return 0, c.failure("write", os.ErrDeadlineExceeded)
		case l.cut:
			return 0, c.failure("write", os.NewSyscallError("write", syscall.ECONNRESET))
		case l.silent:
			return len(p), nil
		case c.peer.closed:
			return 0, c.failure("write", os.NewSyscallError("write", syscall.EPIPE))
		case c.peer.unread.Len() < window:
			l.changed.Broadcast()
			return c.peer.unread.Write(p)
		}
		l.wait(c.writeBy)
	}
}

// Close lets the other end read what was sent, and then io.EOF.
func (c *Conn) Close() error {
	c.link.change(func() { c.closed = true })
	return nil
}

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return c.addr }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.peer.addr }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	c.link.change(func() { c.readBy, c.writeBy = t, t })
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.link.change(func() { c.readBy = t })
	return nil
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.link.change(func() { c.writeBy = t })
	return nil
}

func (c *Conn) failure(op string, cause error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.addr, Addr: c.peer.addr, Err: cause}
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }
