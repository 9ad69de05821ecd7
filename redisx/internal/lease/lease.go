// Package lease spends a shared limit locally. A busy key borrows tokens from
// a Ledger ahead of its calls, and a key found empty is refused without asking.
// It knows nothing of Redis, so a fleet of tables can run in a simulation.
package lease

import (
	"math/rand/v2"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	// horizon is how much of its own demand an instance borrows.
	horizon = 100 * time.Millisecond
	// busyCalls is the calls in a horizon from which borrowing pays.
	busyCalls = 4
	// life is how long after the last grant unspent tokens go back.
	life = 250 * time.Millisecond
	// exactBelow is the rate per second under which nothing is borrowed.
	exactBelow = 100
	// recheck bounds how long a key is believed empty, since another instance
	// may give tokens back.
	recheck = 5 * time.Second
)

// Ledger holds the true balance of every key. Its methods are called
// concurrently.
type Ledger interface {
	// Account names the balance that q draws on.
	Account(q policy.Quota) string
	// Send calls done exactly once and soon, possibly before it returns. It
	// does not block.
	Send(r Request, done func(Reply, error))
	// Instances is how many tables share the ledger, or 0 if that is unknown.
	Instances() int
}

// Limit is the shape of a balance.
type Limit struct {
	// Window is set for a sliding window, and clear for a token bucket.
	Window bool
	Rate   policy.Rate
	Burst  int
}

// Request gives Back tokens back, or asks for Want tokens in whole Units.
type Request struct {
	Account          string
	Limit            Limit
	Unit, Want, Back int
}

// Reply answers a Request.
type Reply struct {
	Granted int
	// Left is the balance afterwards, and Refill the time until it grows.
	Left   int
	Refill time.Duration
	// Wait is the time until one more Unit could be granted. It is only set
	// when Granted is short of Want.
	Wait time.Duration
	// Steps goes with Wait, for a window: that makes room as old grants leave it,
	// and not at a steady rate.
	Steps []Step
}

// Step says that a window has Room for so many tokens after Wait.
type Step struct {
	Wait time.Duration
	Room int
}

// maxHeld is the most that one instance may borrow. The whole fleet then holds
// at most half of the burst, and half a second of the rate, which is all that
// it can overshoot by or keep from a busier instance.
func (l Limit) maxHeld(instances int) int {
	perSecond := l.Rate.PerSecond()
	if instances == 0 || perSecond < exactBelow {
		return 0
	}
	return int(min(float64(l.Burst), perSecond) / float64(2*instances))
}

// pause is the least time for which an empty key is left alone. A fast limit
// has a new token within microseconds, so without it every refused call would
// go to the ledger. Tokens gather meanwhile, so none is lost.
func (l Limit) pause(unit, instances int) time.Duration {
	perSecond := l.Rate.PerSecond()
	if perSecond < exactBelow {
		return 0
	}
	longest := float64(l.Burst) / perSecond / 2
	if l.Window {
		// A window does not make up for lost time.
		longest = l.Rate.Per.Seconds() / 50
	}
	turn := float64(unit) * float64(instances) / perSecond
	seconds := min(max(horizon.Seconds(), turn), longest, 1)
	// Jitter keeps one instance from always asking just after another.
	return time.Duration(seconds * (1 - rand.Float64()/2) * float64(time.Second))
}
