package lb

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/balance"
)

// Slot is the context of one attempt, through which an interceptor tells the
// picker where the call has been and learns where it went. Under any other
// balancer nothing looks for it.
type Slot struct {
	context.Context
	// Method keeps a call made below the interceptor from taking the slot.
	Method string
	// Plan may be nil.
	Plan   *balance.Plan
	Stream bool

	mu     sync.Mutex
	taken  bool
	ticket *balance.Ticket
}

type slotKey struct{}

// Value implements context.Context.
func (s *Slot) Value(key any) any {
	if key == (slotKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Take returns the attempt's ticket, which its caller must end, or nil if this
// balancer picked nothing.
func (s *Slot) Take() *balance.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = true
	return s.ticket
}

// Drop ends the ticket of an attempt that panicked before Take.
func (s *Slot) Drop() {
	if !s.taken { // Only this goroutine sets it.
		s.empty(time.Now())
	}
}

// empty withdraws an earlier pick. gRPC picks again when a connection was not
// ready or refused a stream unread, which says nothing of the replica.
func (s *Slot) empty(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken && s.ticket != nil {
		s.ticket.Withdraw(now)
		s.ticket = nil
	}
}

// put keeps a ticket, unless it is too late.
func (s *Slot) put(ticket *balance.Ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken {
		s.ticket = ticket
	}
	return !s.taken
}

type picker struct {
	channel *channel
	// noReplica has gRPC's own account of why no replica is ready.
	noReplica balancer.Picker
}

func (p *picker) Pick(info balancer.PickInfo) (balancer.PickResult, error) {
	slot, _ := info.Ctx.Value(slotKey{}).(*Slot)
	if slot == nil || slot.Method != info.FullMethodName {
		// Any such call may be a stream, whose length says nothing of the replica.
		slot = &Slot{taken: true, Stream: true}
	}
	places := p.channel.alone
	var trail *balance.Trail
	if slot.Plan != nil {
		places, trail = p.channel.places(slot.Plan.Failover), &slot.Plan.Trail
	}
	now := time.Now()
	slot.empty(now)
	ticket, ok := balance.Pick(places, trail, slot.Stream, now)
	if !ok {
		return p.noReplica.Pick(info)
	}
	result, err := ticket.Conn().(conn).Pick(info)
	switch {
	case slot.put(&ticket):
	case err != nil:
		ticket.Withdraw(now)
	default:
		result.Done = func(done balancer.DoneInfo) { ticket.End(outcome(done), time.Now()) }
	}
	return result, err
}

// outcome judges a call that no engine does.
func outcome(done balancer.DoneInfo) balance.Outcome {
	if !done.BytesSent {
		return balance.Unknown
	}
	facts := classify.Facts{Result: classify.Answer(classify.Status(status.Code(done.Err)), classify.Signals{}), Failed: done.Err != nil}
	return balance.OutcomeOf(classify.Judge(&facts, nil))
}
