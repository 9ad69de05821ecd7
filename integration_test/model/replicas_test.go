package model_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/spillway/spillway/grpcint"
)

// The draws and rules of replicas and failover. Every address of the dependency
// serves the one store, as the replicas of a service share their database.

const (
	storeAddr = "store:80"
	spareAddr = "spare:80"
)

// These draws have dice of their own, so that they change nothing else that a seed decides.
const layoutStream, confineStream = 1, 2

// layout is where the dependency is served.
type layout struct {
	// replicas are its addresses, or nil if it has only storeAddr.
	replicas []string
	// failover says that spareAddr is a second place, which meets only troubles that name it.
	failover bool
	// routesAround says that some address is well throughout, under the default policy.
	routesAround bool
}

func (l *layout) balanced() bool { return l.replicas != nil || l.failover }

func (l *layout) home() []string {
	if l.replicas == nil {
		return []string{storeAddr}
	}
	return l.replicas
}

func (l *layout) addresses() []string {
	if l.failover {
		return append(slices.Clone(l.home()), spareAddr)
	}
	return l.home()
}

// struck returns the addresses that meet a trouble.
func (l *layout) struck(t trouble) []string {
	if t.address != "" {
		return []string{t.address}
	}
	return l.home()
}

func (l *layout) setReplicas(n int) {
	l.replicas = nil
	for i := range n {
		l.replicas = append(l.replicas, fmt.Sprintf("store%d:80", i+1))
	}
}

// drawLayout gives some dependencies replicas, a second place, or both.
func (d *draw) drawLayout() {
	dice := dice{rand.New(rand.NewPCG(d.seed, layoutStream))}
	if d.kind.protocol != inProcess && dice.chance(0.3) {
		d.setReplicas(pick(dice, 0, 2, 2, 3, 5))
		d.failover = d.replicas == nil || dice.chance(0.3)
	}
}

// confineTroubles gives some troubles to one address alone.
func (d *draw) confineTroubles() {
	dice := dice{rand.New(rand.NewPCG(d.seed, confineStream))}
	for i := range d.troubles {
		if d.balanced() && dice.chance(0.5) {
			d.troubles[i].address = pick(dice, d.addresses()...)
		}
	}
}

// badReplica has one of several replicas go bad for good.
func (d *draw) badReplica(dice dice) {
	d.overNetwork(dice)
	d.setReplicas(pick(dice, 2, 3, 5))
	d.failover = dice.chance(0.3)
	d.lastingFault(dice, pick(dice, d.replicas...))
}

// lostPlace has every replica go bad for good, beside a second place that is well.
func (d *draw) lostPlace(dice dice) {
	d.overNetwork(dice)
	d.setReplicas(pick(dice, 0, 2, 3))
	d.failover = true
	d.lastingFault(dice, "")
}

func (d *draw) overNetwork(dice dice) {
	for d.kind.protocol == inProcess {
		d.kind = pick(dice, kinds...)
	}
}

func (d *draw) lastingFault(dice dice, address string) {
	span := d.underDefaults(dice, 100+dice.IntN(40), drawGap(dice), func(*step) {})
	// Without Spillway beside the dependency, nothing would route around the fault.
	caller := d.hops[len(d.hops)-2]
	caller.versions = []version{{text: d.spell(caller, version{outbound: map[string]string{}})}}
	d.routesAround = true
	t := trouble{behaviour: pick(dice, down, unavailable, broken), address: address, share: 1}
	t.from, t.until = dice.upTo(span/4)+ms/2, span+time.Second
	d.troubles = []trouble{t}
}

// rulesFor returns the outbound rules of a hop's policy.
func (d *draw) rulesFor(h *hop) string {
	switch {
	case !d.balanced() || h != d.hops[len(d.hops)-2]:
		return d.kind.rules
	case d.kind.protocol == overGRPC:
		return when(d.failover, "{grpc: model."+d.kind.transport.(grpcTransport).service+"/*, failover: ['"+spareAddr+"']}")
	}
	return "{http: store/" + when(d.replicas != nil, ", replicas: ['"+strings.Join(d.replicas, "', '")+"']") +
		when(d.failover, ", failover: ['http://"+spareAddr+"']") + "}"
}

// roundRobin is how an HTTP client with no Spillway reaches the replicas.
type roundRobin struct {
	http.RoundTripper
	replicas []string
	turn     atomic.Uint32
}

func (r *roundRobin) RoundTrip(req *http.Request) (*http.Response, error) {
	if r.replicas != nil && req.URL.Host == storeAddr {
		req = req.Clone(req.Context())
		req.URL.Host = r.replicas[int(r.turn.Add(1))%len(r.replicas)]
	}
	return r.RoundTripper.RoundTrip(req)
}

// balancing returns the options by which a gRPC client reaches the replicas.
func (r *run) balancing(from, to *node) []grpc.DialOption {
	if !r.balanced() || to.addr != storeAddr {
		return nil
	}
	var found resolver.State
	for _, address := range r.home() {
		found.Addresses = append(found.Addresses, resolver.Address{Addr: address})
	}
	names := manual.NewBuilderWithScheme("passthrough")
	names.InitialState(found)
	balancer := grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`)
	if from.engine != nil {
		balancer = grpcint.Balanced()
	}
	return []grpc.DialOption{grpc.WithResolvers(names), balancer}
}

type addressKey struct{}

// at returns the store's handler at one address.
func (s *store) at(address string) handler {
	return func(ctx context.Context, req request, w responder) error {
		return s.serve(context.WithValue(ctx, addressKey{}, address), req, w)
	}
}

func addressOf(ctx context.Context) string {
	if address, ok := ctx.Value(addressKey{}).(string); ok {
		return address
	}
	return storeAddr
}

func (t trouble) breaksConnections() bool { return t.begin != nil || t.cuts }

func retryGoesElsewhere(r *run, c *call, report report) {
	if !r.protected || len(r.addresses()) < 2 || len(r.hops) > 2 || len(c.arrivals) < 2 || slices.ContainsFunc(r.troubles, trouble.breaksConnections) {
		return
	}
	// An attempt that was refused or cut short on the way used up a replica unseen.
	if slices.ContainsFunc(r.hops, (*hop).strict) {
		return
	}
	first, second := c.arrivals[0], c.arrivals[1]
	connecting := second.at == r.store.arrivals[0].at
	if first.address == second.address && !second.replay && !connecting {
		report("%v went to %s twice", c.request, first.address)
	}
}

func callsStayHome(r *run, report report) {
	hedges := func(h *hop) bool { return h.ever(func(v version) bool { return v.outbound["hedge"] != "" }) }
	homeIsWell := !slices.ContainsFunc(r.troubles, func(t trouble) bool { return t.address != spareAddr })
	if !homeIsWell || slices.ContainsFunc(r.hops, (*hop).strict) || slices.ContainsFunc(r.hops, hedges) {
		return
	}
	for _, a := range r.store.arrivals {
		if a.address == spareAddr {
			report("at %v, %v went to the second place", a.at, a.request)
		}
	}
}

func replicasAreLetGo(r *run, report report) {
	for _, n := range r.nodes {
		for _, group := range n.status.Replicas {
			for _, replica := range group.Replicas {
				if replica.InFlight != 0 {
					report("the %s is left with %d in flight to %s", n.name, replica.InFlight, replica.Address)
				}
			}
		}
	}
}

// callsToNotice is how many calls it may take to find a fault, and to probe it afterwards.
const callsToNotice = 16

// faultIsRoutedAround also allows for the calls that were sent before the first of them failed.
func faultIsRoutedAround(r *run, report report) {
	if !r.protected || !r.routesAround {
		return
	}
	allowed := int(r.style.latency/r.gap) + 1
	if r.troubles[0].behaviour != down {
		allowed += callsToNotice
	}
	if r.lost() > allowed {
		report("%d of %d calls, one every %v, were lost", r.lost(), len(r.calls), r.gap)
	}
	for _, trip := range r.nodes[len(r.nodes)-2].status.Trips {
		report("the breaker for %v opened by %s", trip.Route, trip.Cause)
	}
}
