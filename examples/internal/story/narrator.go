package story

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

// narrator tells what callers got and what the engine did, an act at a time.
type narrator struct {
	out io.Writer

	mu      sync.Mutex
	began   time.Time
	answers tally
	deeds   tally
	breaker policy.BreakerState
}

// tally counts phrases.
type tally map[string]int

func (t tally) String() string {
	var parts []string
	for _, phrase := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%d × %s", t[phrase], phrase))
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}

func (n *narrator) begin(title, plot string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.began, n.answers, n.deeds = time.Now(), tally{}, tally{}
	fmt.Fprintf(n.out, "\n%s. %s\n", title, plot)
}

func (n *narrator) end(reached int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.say("callers got", n.answers.String())
	n.say("the policy did", n.deeds.String())
	n.say("the catalog saw", fmt.Sprintf("%d requests", reached))
	n.say("the breaker is", string(cmp.Or(n.breaker, policy.StateClosed)))
}

func (n *narrator) say(heading, text string) { fmt.Fprintf(n.out, "   %-16s %s\n", heading, text) }

func (n *narrator) answered(status string, err error) {
	if errors.Is(err, policy.ErrRejected) {
		status = "refused without being sent"
	} else if err != nil {
		status = err.Error()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answers[status]++
}

func (n *narrator) breakerState() policy.BreakerState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.breaker, policy.StateClosed)
}

// Observe implements policy.Observer.
func (n *narrator) Observe(_ context.Context, event policy.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch event.Kind {
	case policy.EventRetry:
		n.deeds["retry"]++
	case policy.EventReject:
		n.deeds[fmt.Sprintf("%s reject (%s)", event.Route.Direction, event.Reason)]++
	case policy.EventBreaker:
		n.breaker = event.Change.To
		n.say(fmt.Sprintf("after %.1fs", time.Since(n.began).Seconds()), describe(event.Change))
	}
}

func describe(change *policy.BreakerChange) string {
	switch change.To {
	case policy.StateOpen:
		return fmt.Sprintf("the breaker trips on %s, and stays open for %.1fs", change.Cause, change.OpenFor.Seconds())
	case policy.StateHalfOpen:
		return "the breaker lets a few probes through"
	case policy.StateRamping:
		return "the probes pass, and traffic returns by degrees"
	default:
		return "the breaker closes"
	}
}
