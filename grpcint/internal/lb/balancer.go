// Package lb is the gRPC balancer named "spillway". It keeps a connection to each
// replica, and to each place that calls may fail over to, and leaves the choice
// among them to package balance.
package lb

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/endpointsharding"
	"google.golang.org/grpc/balancer/pickfirst"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/resolver"

	"github.com/spillway/spillway/internal/balance"
)

// Name selects the balancer in a service config.
const Name = "spillway"

// upkeepInterval is how often the resolver is asked for new replicas, which gRPC
// does only when a connection is lost. Its DNS resolver answers at most every 30 s.
const upkeepInterval = 10 * time.Second

func init() { balancer.Register(builder{}) }

type builder struct{}

func (builder) Name() string { return Name }

func (builder) Build(cc balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	b := &channel{cc: cc, opts: opts, spares: map[string]*spare{}}
	b.home = b.newPlace(opts.Target.Endpoint())
	b.alone = []*balance.Group{b.home.group}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timer = time.AfterFunc(upkeepInterval, b.upkeep)
	return b
}

// channel is the balancer of one ClientConn.
type channel struct {
	cc   balancer.ClientConn
	opts balancer.BuildOptions
	// home is the replicas that the resolver names, and alone the places of a call
	// that has no failover.
	home  *place
	alone []*balance.Group
	// chains holds a *chain for each failover list in use.
	chains sync.Map

	// mu is held while places are opened and closed. They call back only publish.
	mu     sync.Mutex
	spares map[string]*spare
	timer  *time.Timer
	closed bool

	publishing sync.Mutex
	homeState  balancer.State
}

func (b *channel) UpdateClientConnState(state balancer.ClientConnState) error {
	return b.home.update(state.ResolverState)
}

func (b *channel) ResolverError(err error) { b.home.children.ResolverError(err) }

func (b *channel) ExitIdle() { b.home.children.ExitIdle() }

// UpdateSubConnState is never called, since each SubConn has a listener.
func (*channel) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}

func (b *channel) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.timer.Stop()
	b.home.close()
	for _, s := range b.spares {
		s.close()
	}
}

func (b *channel) upkeep() {
	b.cc.ResolveNow(resolver.ResolveNowOptions{})
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.closeUnused()
		b.timer.Reset(upkeepInterval)
	}
}

// publish has gRPC pick again for the calls that wait. The ClientConn's state is
// that of its own target, whatever becomes of the other places.
func (b *channel) publish(from *place, state balancer.State) {
	b.publishing.Lock()
	defer b.publishing.Unlock()
	if from == b.home {
		b.homeState = state
	}
	if b.homeState.Picker != nil {
		b.cc.UpdateState(balancer.State{
			ConnectivityState: b.homeState.ConnectivityState,
			Picker:            &picker{channel: b, noReplica: b.homeState.Picker},
		})
	}
}

// place is one group of replicas, each under a pick_first balancer of its own.
type place struct {
	// ClientConn is the children's, so that their states come to UpdateState.
	balancer.ClientConn
	channel  *channel
	group    *balance.Group
	children balancer.Balancer
	closed   atomic.Bool
}

func (b *channel) newPlace(name string) *place {
	p := &place{ClientConn: b.cc, channel: b, group: balance.NewGroup(name, time.Now(), rand.Uint64())}
	p.children = endpointsharding.NewBalancer(p, b.opts, balancer.Get(pickfirst.Name).Build, endpointsharding.Options{})
	return p
}

func (p *place) update(state resolver.State) error {
	return p.children.UpdateClientConnState(balancer.ClientConnState{ResolverState: pickfirst.EnableHealthListener(state)})
}

func (p *place) close() {
	p.closed.Store(true)
	p.children.Close()
	p.group.Update(nil, time.Now())
}

// UpdateState makes the children the group's members. While none is connected,
// those that are connecting stand in, so that calls wait for them and a wait
// that is in vain counts against the place.
func (p *place) UpdateState(state balancer.State) {
	if p.closed.Load() {
		return
	}
	children := endpointsharding.ChildStatesFromPicker(state.Picker)
	members := make([]balance.Member, len(children))
	for i, child := range children {
		own := child.State.ConnectivityState
		members[i] = balance.Member{
			Name:  endpointName(child.Endpoint),
			Ready: own == connectivity.Ready || state.ConnectivityState != connectivity.Ready && own != connectivity.TransientFailure,
			Conn:  conn{child.State.Picker},
		}
	}
	p.group.Update(members, time.Now())
	p.channel.publish(p, state)
}

func endpointName(endpoint resolver.Endpoint) string {
	addresses := make([]string, len(endpoint.Addresses))
	for i, address := range endpoint.Addresses {
		addresses[i] = address.Addr
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}

// conn is a child's picker.
type conn struct{ balancer.Picker }

// Release has nothing to do: gRPC drains the connection of a child that is closed.
func (conn) Release() {}
