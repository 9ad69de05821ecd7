// Package replicas sends an HTTP request to the replica that package balance
// picks. It keeps each replica's connections apart, and follows a host's addresses.
package replicas

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/balance"
)

const (
	// mostChains bounds the rules and hosts that have replicas at one time. Calls
	// beyond it go as they would without any.
	mostChains = 4096
	// A chain is dropped when a whole unusedTime has passed without a call.
	unusedTime = 5 * time.Minute
	// refreshAfterRefusal is how soon a failed dial may lead to another lookup.
	refreshAfterRefusal = time.Second
)

// Router is the replicas of one client. It is safe for concurrent use.
type Router struct {
	// direct is base inside wrap.
	base, direct http.RoundTripper
	wrap         func(http.RoundTripper) http.RoundTripper
	resolver     *net.Resolver
	log          *slog.Logger

	mu     sync.RWMutex
	chains map[chainKey]*chain
	places map[placeKey]*place
}

// NewRouter returns a router over base. Each transport that it makes goes inside wrap.
func NewRouter(base http.RoundTripper, wrap func(http.RoundTripper) http.RoundTripper, resolver *net.Resolver, log *slog.Logger) *Router {
	return &Router{
		base: base, direct: wrap(base), wrap: wrap, resolver: resolver, log: log,
		chains: map[chainKey]*chain{}, places: map[placeKey]*place{},
	}
}

// Direct returns the transport of calls that have no replicas.
func (r *Router) Direct() http.RoundTripper { return r.direct }

type chainKey struct{ rule, scheme, host string }

// placeKey lets rules that say the same of a host share its connections and what
// is known of its replicas.
type placeKey struct {
	scheme, host, listed string
	dns                  bool
}

// chain is the places of one rule's calls to one host, in order.
type chain struct {
	settings balance.Settings
	places   []*place
	groups   []*balance.Group
	// bases holds the failover URL of each place but the first.
	bases []*url.URL
	used  atomic.Bool
	timer *time.Timer
}

// Sent is what became of a request.
type Sent struct {
	Response *http.Response
	Err      error
	// Ticket is for the caller to end. It is nil if no replica was picked.
	Ticket *balance.Ticket
	// Unsent says that the request never had a connection.
	Unsent bool
}

// trip is the memory of one attempt.
type trip struct {
	ticket           balance.Ticket
	trace            httptrace.ClientTrace
	sought, obtained atomic.Bool
}

// Send sends req to a replica.
func (r *Router) Send(req *http.Request, plan *balance.Plan, stream bool) (sent Sent) {
	t := new(trip)
	c, picked := r.chain(req.URL, plan.Settings), false
	if c != nil {
		c.refresh(req, plan.Trail.Begun())
		t.ticket, picked = balance.Pick(c.groups, &plan.Trail, stream, time.Now())
	}
	if !picked {
		sent.Response, sent.Err = r.direct.RoundTrip(req)
		return sent
	}
	t.trace.GetConn = func(string) { t.sought.Store(true) }
	t.trace.GotConn = func(httptrace.GotConnInfo) { t.obtained.Store(true) }
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &t.trace))
	to := t.ticket.Conn().(*conn)
	asked, askedHost := req.URL, req.Host
	if i := slices.Index(c.places, to.place); i > 0 {
		rebase(req, c.bases[i])
	}
	defer func() {
		if sent.Ticket == nil { // The transport panicked.
			t.ticket.End(balance.Unknown, time.Now())
		}
	}()
	sent.Response, sent.Err = to.RoundTrip(req)
	sent.Ticket, sent.Unsent = &t.ticket, sent.Err != nil && t.sought.Load() && !t.obtained.Load()
	// The answer is to the request that the program made, unless a layer changed that.
	if resp := sent.Response; req.URL != asked && resp != nil && resp.Request != nil && *resp.Request.URL == *req.URL {
		resp.Request = new(*resp.Request)
		resp.Request.URL, resp.Request.Host = asked, askedHost
	}
	if sent.Unsent && to.place.follows {
		to.place.refresh(refreshAfterRefusal, time.Now())
	}
	return sent
}

// refresh waits for the places to fail over to only if a call may need them.
func (c *chain) refresh(req *http.Request, retrying bool) {
	for i, p := range c.places {
		if !p.follows {
			continue
		}
		lookup := p.refresh(refreshAfter, time.Now())
		if i == 0 || retrying {
			lookup.await(req.Context())
		}
	}
}

// rebase points req at another base URL. A Host that the program chose stays.
func rebase(req *http.Request, base *url.URL) {
	u := *req.URL
	if req.Host == u.Host {
		req.Host = base.Host
	}
	u.Scheme, u.Host = base.Scheme, base.Host
	u.RawPath = strings.TrimSuffix(base.EscapedPath(), "/") + u.EscapedPath()
	u.Path = strings.TrimSuffix(base.Path, "/") + u.Path
	req.URL = &u
}

// chain returns nil if the table is full, or the URL is none that we can dial.
func (r *Router) chain(u *url.URL, settings *balance.Settings) *chain {
	key := chainKey{settings.Rule, u.Scheme, u.Host}
	r.mu.RLock()
	c := r.chains[key]
	r.mu.RUnlock()
	if c == nil || !c.settings.Equal(settings) {
		return r.open(key, settings)
	}
	if !c.used.Load() {
		c.used.Store(true)
	}
	return c
}

func (r *Router) open(key chainKey, settings *balance.Settings) *chain {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.chains[key]
	if old != nil && old.settings.Equal(settings) {
		return old
	}
	if old == nil && len(r.chains) >= mostChains || defaultPorts[key.scheme] == "" {
		return nil
	}
	c := &chain{settings: *settings}
	c.add(r.acquire(key.scheme, key.host, settings.DNS, settings.Replicas), nil)
	for _, failover := range settings.Failover {
		if !strings.Contains(failover, "://") { // A grpc rule can match a call over HTTP, and names no scheme.
			failover = key.scheme + "://" + failover
		}
		base, _ := url.Parse(failover) // The policy was validated.
		c.add(r.acquire(base.Scheme, base.Host, settings.DNS, nil), base)
	}
	if old != nil {
		r.release(old)
	}
	r.chains[key] = c
	c.timer = time.AfterFunc(unusedTime, func() { r.expire(key, c) })
	return c
}

func (c *chain) add(p *place, base *url.URL) {
	c.places, c.groups, c.bases = append(c.places, p), append(c.groups, p.group), append(c.bases, base)
}

func (r *Router) expire(key chainKey, c *chain) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.chains[key] != c:
	case c.used.Swap(false):
		c.timer.Reset(unusedTime)
	default:
		delete(r.chains, key)
		r.release(c)
	}
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func (r *Router) acquire(scheme, host string, dns bool, listed []string) *place {
	key := placeKey{scheme, host, strings.Join(listed, " "), dns}
	p := r.places[key]
	if p == nil {
		u := &url.URL{Scheme: scheme, Host: host}
		p = &place{
			router: r, key: key, url: u, address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[scheme])),
			group: balance.NewGroup(host, time.Now(), rand.Uint64()), follows: dns, conns: map[string]*conn{},
		}
		if why := r.obstacle(p); why != "" && (dns || len(listed) > 0) {
			r.log.Warn("spillway: a host's replicas are not used, because "+why, "host", host)
			p.follows, listed = false, nil
		}
		p.set(listed)
		r.places[key] = p
	}
	p.users++
	return p
}

func (r *Router) release(c *chain) {
	c.timer.Stop()
	for _, p := range c.places {
		p.users--
		if p.users == 0 {
			delete(r.places, p.key)
			p.close()
		}
	}
}

// CloseIdleConnections closes those of every replica.
func (r *Router) CloseIdleConnections() {
	if base, ok := r.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, p := range r.places {
		p.closeIdle()
	}
}
