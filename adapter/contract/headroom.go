package contract

import (
	"time"

	"github.com/spillway/spillway/config"
)

// Headroom is what a rate limit has left for the client of a call that it admitted.
type Headroom struct {
	// Rule names the rule that the call matched.
	Rule string
	Rate config.Rate
	// Remaining is the tokens left, and Refill the time until there are more.
	Remaining int
	Refill    time.Duration
}
