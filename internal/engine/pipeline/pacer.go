package pipeline

import (
	"context"
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/internal/deadline"
	"github.com/spillway/spillway/internal/engine/route"
	"github.com/spillway/spillway/internal/limit"
)

// pacerSlack is the burst that makes up for timers that fire late.
const pacerSlack = 10 * time.Millisecond

// pacer spaces the messages of one stream at its rule's message_rate.
type pacer struct {
	clock   *deadline.Clock
	counts  *route.Counts
	spec    limit.Spec
	limiter limit.Limiter
}

// NewPacer returns nil if the rule paces nothing.
func NewPacer(e *Env, plan *route.Plan) contract.Pacer {
	rate := plan.Rule.MessageRate
	if rate.Count <= 0 || plan.Rule.Shadow {
		return nil
	}
	spec := limit.Spec{PerSecond: rate.PerSecond(), Burst: max(int(rate.PerSecond()*pacerSlack.Seconds()), 1)}
	return &pacer{clock: &e.Clock, counts: &plan.State.Counts, spec: spec}
}

func (p *pacer) Wait(ctx context.Context) error {
	verdict := p.limiter.Take(limit.Claim{Spec: &p.spec, Now: p.clock.Now(), Cost: 1, Patience: deadline.Never / 2})
	if verdict.Wait > 0 {
		p.counts.Waiting.Add(1)
		defer p.counts.Waiting.Add(-1)
		if !deadline.Sleep(ctx, verdict.Wait) {
			return ctx.Err()
		}
	}
	return nil
}
