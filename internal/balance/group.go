// Package balance chooses a replica for each attempt of a call. It prefers
// replicas with few calls in flight, avoids slow ones, ejects those that fail
// more than the others, and moves calls to another place when a whole group of
// replicas cannot serve.
//
// A transport keeps a Group's members up to date and calls Pick. Whoever judges
// the attempt ends its Ticket.
package balance

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"
)

// startUp is how long after a group's first members the others may take to
// connect, and still not count as newcomers.
const startUp = time.Second

// Group is the replicas of one place, such as a host or a region. It is safe
// for concurrent use.
type Group struct {
	name   string
	origin time.Time
	self   weak.Pointer[Group]

	mu      sync.Mutex
	random  rand.PCG
	members map[string]*replica
	// serving and ejected divide the members that are ready between them.
	serving, ejected []*replica
	// nextProbe is no later than the first probe that is due.
	nextProbe time.Duration
	// opened is when the group first had a member that was ready, if hasOpened.
	opened    time.Duration
	hasOpened bool
	// picks is the clock of what is measured in calls, so as to hold at any rate.
	picks uint64
	// latest is the last pick or answer.
	latest moment

	pace     pace
	failures failures
	place    place
	// changes wait for the next ticket to end.
	changes []Change
}

// Member is a replica as its transport knows it.
type Member struct {
	Name string
	// Ready says that calls can be sent to it.
	Ready bool
	// Conn is how the transport reaches it. Pick hands it back.
	Conn Conn
}

// Conn is a transport's way to one replica.
type Conn interface {
	// Release is called, outside any lock, when the replica has left the group
	// and its last call has ended.
	Release()
}

type replica struct {
	Member
	standing
	left bool
	// waiting counts the calls that have no answer yet, and open the streams and
	// bodies, which say nothing of how busy a replica is.
	waiting, open int
	// heard is when it last answered, or else began to owe an answer.
	heard moment
	// pickedAt and pickedTurn are its last pick, by each clock.
	pickedAt   time.Duration
	pickedTurn uint64

	speed     speed
	record    record
	ejections uint64
}

// NewGroup returns a group with no members. The seed decides its random choices.
func NewGroup(name string, now time.Time, seed uint64) *Group {
	g := &Group{name: name, origin: now}
	g.self = weak.Make(g)
	g.random.Seed(seed, seed)
	return g
}

// Name returns the name of the place.
func (g *Group) Name() string { return g.name }

// Weak returns a pointer that does not keep the group alive.
func (g *Group) Weak() weak.Pointer[Group] { return g.self }

// Update sets the members. What is known of a replica lasts while its name stays.
func (g *Group) Update(members []Member, at time.Time) {
	now := at.Sub(g.origin)
	g.mu.Lock()
	hadServing, hadReady := len(g.serving) > 0, g.ready() > 0
	former := g.members
	g.members = make(map[string]*replica, len(members))
	g.serving, g.ejected = g.serving[:0], g.ejected[:0]
	for _, member := range members {
		if g.members[member.Name] != nil {
			continue
		}
		r := former[member.Name]
		if r == nil {
			r = new(replica)
		}
		delete(former, member.Name)
		if member.Ready && !r.Ready {
			r.speed = speed{}
			r.probeSoon(now)
			if hadServing && now > g.opened+startUp {
				r.warmFrom(now)
			}
		}
		r.Member, g.members[member.Name] = member, r
		g.file(r)
	}
	g.nextProbe = now
	g.keepEnough(now)
	if !hadReady && g.ready() > 0 {
		g.reopen(now)
	}
	var idle []Conn
	for _, r := range former {
		r.left, r.Ready = true, false
		if r.waiting+r.open == 0 {
			idle = append(idle, r.Conn)
		}
	}
	g.mu.Unlock()
	for _, conn := range idle {
		conn.Release()
	}
}

func (g *Group) file(r *replica) {
	switch {
	case !r.Ready:
	case r.out:
		g.ejected = append(g.ejected, r)
	default:
		g.serving = append(g.serving, r)
	}
}

func (g *Group) ready() int { return len(g.serving) + len(g.ejected) }

// chance returns a random number in [0, 1).
func (g *Group) chance() float64 { return float64(g.random.Uint64()>>11) / (1 << 53) }

// State is how a replica is being used.
type State uint8

// The states.
const (
	Serving State = iota
	// Warming is a new or returning replica, whose share is growing.
	Warming
	// Slow is a replica that gets calls only when the others are crowded.
	Slow
	Ejected
	// Down is a replica that its transport cannot reach.
	Down
)

// ReplicaStatus describes one replica. Its counts never fall.
type ReplicaStatus struct {
	Name                       string
	State                      State
	InFlight                   int
	Latency                    time.Duration
	Calls, Failures, Ejections uint64
}

// Status returns the state of the place, and its replicas in order of name.
func (g *Group) Status(at time.Time) (State, []ReplicaStatus) {
	now := at.Sub(g.origin)
	g.mu.Lock()
	all := make([]ReplicaStatus, 0, len(g.members))
	for _, r := range g.members {
		state := r.state(r.Ready, now)
		if state == Serving && g.slowness(r) >= avoided {
			state = Slow
		}
		all = append(all, ReplicaStatus{
			Name: r.Name, State: state, InFlight: r.waiting + r.open, Latency: r.speed.usual(),
			Calls: r.record.calls, Failures: r.record.failed, Ejections: r.ejections,
		})
	}
	state := g.place.state(g.ready() > 0, now)
	g.mu.Unlock()
	slices.SortFunc(all, func(a, b ReplicaStatus) int { return strings.Compare(a.Name, b.Name) })
	return state, all
}

// Change is an ejection or a return.
type Change struct {
	// Replica is empty if the change is to the whole place.
	Replica string
	Ejected bool
	// Rest is the time until the first probe of what was ejected.
	Rest time.Duration
}
