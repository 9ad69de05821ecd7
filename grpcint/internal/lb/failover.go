package lb

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/spillway/spillway/internal/balance"
)

// unusedUpkeeps is how many upkeeps a failover list outlives its last call by.
const unusedUpkeeps = int32(5 * time.Minute / upkeepInterval)

// chain is the places of one failover list, after the target's own.
type chain struct {
	addresses []string
	places    []*balance.Group
	unused    atomic.Int32
}

// spare is a place to fail over to. It is dialed as the target's replicas are,
// with the ClientConn's dialer and credentials, but under its own name.
type spare struct {
	*place
	chains int
}

// places returns the groups for a call with this failover list. The first such
// call connects to them, so that they are ready when they are needed.
func (b *channel) places(failover []string) []*balance.Group {
	if len(failover) == 0 {
		return b.alone
	}
	key := strings.Join(failover, " ")
	found, ok := b.chains.Load(key)
	if !ok {
		return b.open(key, failover)
	}
	c := found.(*chain)
	if c.unused.Load() != 0 {
		c.unused.Store(0)
	}
	return c.places
}

func (b *channel) open(key string, addresses []string) []*balance.Group {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return b.alone
	}
	if found, ok := b.chains.Load(key); ok {
		return found.(*chain).places
	}
	c := &chain{addresses: addresses, places: slices.Clone(b.alone)}
	for _, address := range addresses {
		s := b.spares[address]
		if s == nil {
			s = &spare{place: b.newPlace(address)}
			b.spares[address] = s
			endpoint := resolver.Endpoint{Addresses: []resolver.Address{{Addr: address, ServerName: address}}}
			_ = s.update(resolver.State{Endpoints: []resolver.Endpoint{endpoint}}) // Only an empty list is refused.
		}
		s.chains++
		c.places = append(c.places, s.group)
	}
	b.chains.Store(key, c)
	return c.places
}

func (b *channel) closeUnused() {
	for key, found := range b.chains.Range {
		c := found.(*chain)
		if c.unused.Add(1) <= unusedUpkeeps {
			continue
		}
		b.chains.Delete(key)
		for _, address := range c.addresses {
			s := b.spares[address]
			s.chains--
			if s.chains == 0 {
				s.close()
				delete(b.spares, address)
			}
		}
	}
}
