package calibrate

import (
	"fmt"
	"math"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

const (
	limitShare = 0.65
	// A timeout is a multiple of p99, but never so short that a garbage
	// collection or a lost packet would fire it.
	timeoutFactor = 3
	minTimeout    = 50 * time.Millisecond
	minBulkhead   = 4
)

// Advice is the settings that a knee calls for.
type Advice struct {
	// Limit is in calls a second.
	Limit float64 `json:"limit"`
	// P99 was measured at Limit.
	P99      time.Duration `json:"p99_ns"`
	Timeout  time.Duration `json:"timeout_ns"`
	Bulkhead int           `json:"bulkhead"`
}

func limitFor(knee float64) float64 { return max(math.Round(knee*limitShare), load.MinRate) }

func newAdvice(knee float64, p99 time.Duration) *Advice {
	const unit = 10 * time.Millisecond
	// Real calls come at random, so the number in flight is a Poisson one.
	inFlight := knee * p99.Seconds()
	return &Advice{
		Limit:    limitFor(knee),
		P99:      p99,
		Timeout:  max((timeoutFactor*p99 + unit - 1).Truncate(unit), minTimeout),
		Bulkhead: max(int(math.Ceil(inFlight+3*math.Sqrt(inFlight))), minBulkhead),
	}
}

// Policy writes the advice as a policy with one inbound rule.
func (a *Advice) Policy(endpoint load.Endpoint) string {
	key := "http"
	if endpoint.GRPC {
		key = "grpc"
	}
	return fmt.Sprintf(`inbound:
  rules:
    - %s: %q
      limits:
        - {rate: %.0f/s}  # %.0f%% of the knee
      timeout: %v  # from a p99 of %v at that rate
      bulkhead: {max: %d}  # calls in flight at the knee, with room for bursts
`, key, endpoint.Pattern, a.Limit, 100*limitShare, a.Timeout, load.Round(a.P99), a.Bulkhead)
}
