package replicas

import (
	"context"
	"errors"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/internal/balance"
)

const (
	// A call starts a lookup when the last is older than refreshAfter. It waits for
	// the answer, though not beyond lookupPatience, only if that is older than
	// staleAfter, when the addresses may have passed to someone else.
	refreshAfter   = 5 * time.Second
	staleAfter     = 30 * time.Second
	lookupPatience = time.Second
	lookupTimeout  = 10 * time.Second
)

// place is a scheme and a host, and the replicas behind them.
type place struct {
	router *Router
	key    placeKey
	url    *url.URL
	// address is the host with its port.
	address string
	group   *balance.Group
	// follows says that the replicas are the host's addresses.
	follows bool
	// users is guarded by the router's lock.
	users int

	lookup atomic.Pointer[lookup]

	mu sync.Mutex
	// conns is nil once the place is closed.
	conns map[string]*conn
}

// lookup is one query for a host's addresses.
type lookup struct {
	began time.Time
	// needed says that calls should wait for it.
	needed bool
	done   chan struct{}
}

// set makes these the replicas. With none, the host is its own one replica.
func (p *place) set(addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		return
	}
	if len(addresses) == 0 {
		addresses = []string{""}
	}
	conns := make(map[string]*conn, len(addresses))
	var members []balance.Member
	for _, address := range addresses {
		if conns[address] != nil {
			continue
		}
		c := p.conns[address]
		if c == nil {
			c = p.router.connect(p, address)
		}
		conns[address] = c
		name := address
		if name == "" {
			name = p.url.Host
		}
		members = append(members, balance.Member{Name: name, Ready: true, Conn: c})
	}
	p.conns = conns
	p.group.Update(members, time.Now())
}

func (p *place) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = nil
	p.group.Update(nil, time.Now())
}

func (p *place) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		c.closeIdle()
	}
}

// refresh starts a lookup if the last is older than age, and returns the latest.
// Calls drive it, so a host that nobody calls costs nothing.
func (p *place) refresh(age time.Duration, now time.Time) *lookup {
	last := p.lookup.Load()
	if last != nil && (now.Sub(last.began) < age || !last.finished()) {
		return last
	}
	next := &lookup{began: now, needed: last == nil || now.Sub(last.began) > staleAfter, done: make(chan struct{})}
	if !p.lookup.CompareAndSwap(last, next) {
		return p.lookup.Load()
	}
	go func() {
		defer close(next.done)
		p.resolve()
	}()
	return next
}

// resolve keeps the addresses that it has while the resolver cannot answer.
func (p *place) resolve() {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	host, port, _ := net.SplitHostPort(p.address)
	addresses, err := p.router.resolver.LookupHost(ctx, host)
	if dns, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !dns.IsNotFound) {
		return
	}
	for i, ip := range addresses {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	p.set(addresses)
}

func (l *lookup) finished() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l *lookup) await(ctx context.Context) {
	if !l.needed || l.finished() {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, l.began.Add(lookupPatience))
	defer cancel()
	select {
	case <-l.done:
	case <-ctx.Done():
	}
}
