package replicas

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"
)

// settleTime is how long after a call's end its connection is surely idle.
const settleTime = time.Second

// conn is the way to one replica.
type conn struct {
	http.RoundTripper
	place *place
	// own is the transport that only this replica uses, if it has one.
	own *http.Transport
}

func (c *conn) closeIdle() {
	if c.own != nil {
		c.own.CloseIdleConnections()
	}
}

// Release implements balance.Conn.
func (c *conn) Release() {
	c.closeIdle()
	time.AfterFunc(settleTime, c.closeIdle)
}

// connect returns the way to a replica of p, or for "" the way that a request
// would take without us.
func (r *Router) connect(p *place, address string) *conn {
	c := &conn{RoundTripper: r.direct, place: p}
	if address == "" {
		return c
	}
	if base, ok := r.base.(*http.Transport); ok {
		c.own = pinned(base, p.address, address)
		c.RoundTripper = r.wrap(c.own)
	} else {
		c.RoundTripper = r.wrap(readdressed{r.base, address})
	}
	return c
}

// obstacle says why the replicas of a place cannot be told apart, if so.
func (r *Router) obstacle(p *place) string {
	base, plain := r.base.(*http.Transport)
	secure := p.url.Scheme == "https"
	switch {
	case !plain && secure:
		return "its transport is not an *http.Transport, so the TLS name would be lost; put layers in httpmw.WithLayer"
	case !plain:
	case secure && (base.DialTLSContext != nil || base.DialTLS != nil): //nolint:staticcheck // A user may have set it.
		return "its transport's DialTLSContext would not know the TLS name"
	case base.Proxy != nil:
		if proxy, _ := base.Proxy(&http.Request{Method: http.MethodGet, URL: p.url, Host: p.url.Host, Header: http.Header{}}); proxy != nil {
			return "its calls go through a proxy, which chooses the address"
		}
	}
	return ""
}

// pinned returns a copy of base that dials replica in place of host. Requests
// stay as they are, and so do the Host header and the TLS name.
func pinned(base *http.Transport, host, replica string) *http.Transport {
	t := base.Clone()
	if base.TLSNextProto["h2"] != nil {
		// A dialer would turn HTTP/2 off, and base's own would share its connections.
		t.ForceAttemptHTTP2, t.TLSNextProto = true, nil
	}
	dial := base.DialContext
	if old := base.Dial; dial == nil && old != nil { //nolint:staticcheck // A user may have set it.
		dial = func(_ context.Context, network, address string) (net.Conn, error) { return old(network, address) }
	}
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.EqualFold(address, host) { // Any other is a proxy's.
			address = replica
		}
		return dial(ctx, network, address)
	}
	return t
}

// readdressed reaches a replica through a transport that cannot be copied.
type readdressed struct {
	base    http.RoundTripper
	address string
}

func (r readdressed) RoundTrip(req *http.Request) (*http.Response, error) {
	moved, url := *req, *req.URL
	if moved.Host == "" {
		moved.Host = url.Host
	}
	moved.URL, url.Host = &url, r.address
	resp, err := r.base.RoundTrip(&moved)
	if resp != nil {
		resp.Request = req
	}
	return resp, err
}
