package policy

import (
	"context"

	"github.com/spillway/spillway/internal/limit"
)

// Pacer spaces the messages of one stream at its rule's message_rate.
type Pacer struct {
	engine  *Engine
	counts  *counts
	spec    limit.Spec
	limiter limit.Limiter
}

func (p *plan) pacer() *Pacer {
	rate := p.rule.MessageRate
	if rate.Count <= 0 || p.rule.shadow {
		return nil
	}
	// The burst of 10 ms makes up for timers that fire late.
	spec := limit.Spec{PerSecond: rate.PerSecond(), Burst: max(int(rate.PerSecond()/100), 1)}
	return &Pacer{engine: p.engine, counts: &p.counts, spec: spec}
}

// Wait returns when the next message may pass, or with ctx's error.
func (p *Pacer) Wait(ctx context.Context) error {
	verdict := p.limiter.Take(limit.Claim{Spec: &p.spec, Now: p.engine.now(), Cost: 1, Patience: never / 2})
	if verdict.Wait > 0 {
		p.counts.waiting.Add(1)
		defer p.counts.waiting.Add(-1)
		if !sleep(ctx, verdict.Wait) {
			return ctx.Err()
		}
	}
	return nil
}
