package outbound

import (
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/balance"
	"github.com/spillway/spillway/internal/breaker"
	"github.com/spillway/spillway/internal/concurrency"
	"github.com/spillway/spillway/internal/engine/pipeline"
	"github.com/spillway/spillway/internal/retry/holdback"
)

// permit is all that one attempt holds while it runs. It is ended once, with its
// outcome and latency.
type permit struct {
	pipeline.Permit
	// answered is when its reply came.
	answered time.Duration
	ticket   breaker.Permit
	replica  *balance.Ticket
	// held is the provider's rate limit that it went under, if any.
	held *holdback.Limit
	// blame is the outcome, and recorded is set once the breaker has heard it. That
	// can be ahead of the end, since a body may go on long after its answer.
	blame    classify.Blame
	recorded bool
	// unreachable is set if its attempt found no connection to the target.
	unreachable bool
	// retry is set for any attempt but the first, and retryable for a first that may be repeated.
	retry, retryable bool
}

// record gives a permit its outcome. Only the first counts.
func (c *callState) record(p *permit, blame classify.Blame, now time.Duration) {
	if p.recorded {
		return
	}
	p.recorded, p.blame = true, blame
	c.tellBreaker(p, now)
}

// endPermit gives back all that a permit holds. One with no outcome yet says nothing
// of the dependency.
func (c *callState) endPermit(p *permit, now time.Duration) {
	c.record(p, classify.Unclear, now)
	p.Load.Release(now, concurrency.Ignored)
	c.dropReplica(p, now)
	p.Release()
}
