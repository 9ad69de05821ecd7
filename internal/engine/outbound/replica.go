package outbound

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/replicas"
	"github.com/spillway/spillway/observe"
)

// planPlaces tracks where the call goes, if its rule says where it may, or a hedge
// must avoid an attempt that has not ended. Most calls need no plan.
func (x *outbound[Q, A]) planPlaces() {
	if rule := x.Plan.Rule; rule.Balance.Named() || rule.Hedge != nil {
		x.places = &balance.Plan{Settings: &rule.Balance}
	}
}

// avoid keeps the call's later attempts from the replica of this one.
func (x *outbound[Q, A]) avoid(p *permit) {
	if p.replica != nil && x.places == nil {
		x.places = &balance.Plan{Settings: &x.Plan.Rule.Balance}
		x.places.Trail.Add(p.replica)
	}
}

// moveOn sends an attempt that never left to one replica after another. That is
// safe for any call, and costs the dependency nothing, so it is not a retry.
func (x *outbound[Q, A]) moveOn(a *attempt, told *contract.Attempt, reply *contract.Reply[A]) {
	for reply.Replica != nil && reply.Result.Unsent && (!x.Call.Once || reply.Intact) &&
		told.Places != nil && a.ctx.Err() == nil && told.Places.Trail.Leads(reply.Replica) {
		x.endTicket(reply.Replica, balance.Failure, x.Now())
		if due, ok := a.ctx.Deadline(); ok && told.Timeout > 0 {
			told.Timeout = max(time.Until(due), deadline.Least)
		}
		x.sendInScope(a.ctx, told, reply)
	}
	a.permit.replica = reply.Replica
}

// noteReplica is endReplica, unless the reply is a healthy one that goes on.
func (x *outbound[Q, A]) noteReplica(p *permit, reply *contract.Reply[A], blame classify.Blame) (excused bool) {
	switch {
	case p.replica == nil:
		if blame == classify.Healthy && len(x.Plan.Rule.Failover) > 0 {
			x.engine.Warn(x.Plan, "spillway: calls cannot fail over; dial a gRPC connection with grpcint.Balanced()")
		}
		return false
	case reply.Open && blame == classify.Healthy:
		x.engine.Replicas.Note(x.Plan.Info.Target, p.replica)
		p.replica.Answered(x.engine.Clock.Wall(p.answered))
		return false
	}
	return x.endReplica(p, &reply.Result, blame, p.answered)
}

// endReplica tells the balancer how the attempt went. It excuses the failure of one
// replica or place while others are there, which says nothing of the dependency.
func (c *callState) endReplica(p *permit, result *classify.Result, blame classify.Blame, now time.Duration) (excused bool) {
	if p.replica == nil {
		return false
	}
	outcome := balance.OutcomeOf(classify.Verdict{Result: *result, Blame: blame})
	// Otherwise a place that has hung since before our first call would never be left.
	if result.Class == classify.Timeout && !c.Call.Stream && c.Endpoint.Latency.Usual() == 0 {
		outcome = balance.Timeout
	}
	return c.endTicket(p.replica, outcome, now)
}

// dropReplica ends the ticket of an attempt that was never judged.
func (c *callState) dropReplica(p *permit, now time.Duration) {
	if p.replica != nil {
		p.replica.End(balance.Unknown, c.engine.Clock.Wall(now))
	}
}

// endTicket reports whether a failure was excused.
func (c *callState) endTicket(ticket *balance.Ticket, outcome balance.Outcome, now time.Duration) bool {
	target := c.Plan.Info.Target
	c.engine.Replicas.Note(target, ticket)
	report := ticket.End(outcome, c.engine.Clock.Wall(now))
	for _, change := range report.Changes {
		place := replicas.PlaceOf(ticket.Group(), target, ticket)
		c.reportReplica(observe.ReplicaChange{Place: place, Address: change.Replica, Ejected: change.Ejected}, change.Rest)
	}
	return report.Excused
}

func (c *callState) reportReplica(change observe.ReplicaChange, rest time.Duration) {
	log := c.engine.Log.With("target", c.Plan.Info.Target, "place", change.Place)
	switch ctx := c.Call.Ctx; {
	case change.Address == "" && change.Ejected:
		log.WarnContext(ctx, "spillway: calls are failing over from a place")
	case change.Address == "":
		log.InfoContext(ctx, "spillway: calls are returning to a place")
	case change.Ejected:
		log.WarnContext(ctx, "spillway: replica ejected", "replica", change.Address)
	default:
		log.InfoContext(ctx, "spillway: replica returned", "replica", change.Address)
	}
	c.Emit(observe.Event{Kind: observe.EventReplica, Replica: &change, Duration: rest})
}
