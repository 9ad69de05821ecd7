package admin

import (
	"slices"
	"time"

	"github.com/spillway/spillway/policy"
)

type severity uint8

const (
	healthy severity = iota
	// notice is for what someone chose, and for what is mending by itself.
	notice
	warning
	critical
)

func (s severity) MarshalText() ([]byte, error) {
	return []byte([...]string{"ok", "notice", "warning", "critical"}[s]), nil
}

// trouble is what is wrong with a method. The later ones explain more.
type trouble uint8

const (
	noTrouble trouble = iota
	shadowing
	// lifted is for calls that were refused by something that has since ended.
	lifted
	recovering
	waiting
	pinned
	declined
	refusing
	slow
	stalled
	failing
	tripped
)

func (t trouble) String() string {
	return [...]string{"", "shadow", "lifted", "recovering", "waiting", "pinned", "declined", "refusing", "slow", "stalled", "failing", "tripped"}[t]
}

// judge weighs each method by itself, or a busy healthy one would hide a quiet
// one that is dead.
func judge(v *view, m *method) (trouble, severity) {
	t := &m.recent
	level := levelOf(m.Breaker)
	errors, refusals := gravity(t[errorCalls], t.sent()), refusalGravity(m)
	switch {
	case m.Forced && level == open && m.rule.shadow:
		return unlessIdle(t, shadowing, notice)
	case m.Forced && level == open:
		return pinned, warning
	case level >= halfOpen && t.calls() == 0:
		// With no calls there are no probes, so it may well have recovered.
		return tripped, warning
	case level >= halfOpen:
		return tripped, critical
	case errors != healthy && errors >= refusals:
		return failing, errors
	case refusals == critical:
		return refusing, critical
	case m.Direction == policy.Outbound && m.mark.stalled(v.status.At, m.InFlight):
		return stalled, warning
	case t.sent() >= minCalls && isSlow(m.mark.usual, m.P50):
		return slow, warning
	case m.Direction == policy.Outbound && gravity(t[ignoredCalls], t.sent()) == critical:
		return declined, warning
	case refusals != healthy:
		return refusing, refusals
	case m.Waiting >= minCalls:
		return waiting, notice
	case level == ramping:
		return recovering, notice
	case m.Direction == policy.Outbound && t[clientErrors] >= minCalls && t[okCalls] == 0:
		return declined, notice
	case gravity(t[rejectedCalls], t.calls()) != healthy:
		return lifted, notice
	case t[shadowRejects] > 0 && m.rule.shadow:
		return shadowing, notice
	}
	return noTrouble, healthy
}

func unlessIdle(t *tally, found trouble, weight severity) (trouble, severity) {
	if t.calls() == 0 {
		return noTrouble, healthy
	}
	return found, weight
}

const (
	// minCalls keeps one unlucky call from raising a finding.
	minCalls      = 3
	warningShare  = 0.05
	criticalShare = 0.5
)

func gravity(bad, all uint32) severity {
	share := float64(bad) / float64(all)
	switch {
	case bad < minCalls || share < warningShare:
		return healthy
	case share < criticalShare:
		return warning
	}
	return critical
}

// refusal is how a reason for refusing calls is told, and the most that it can weigh.
type refusal struct {
	state   string
	ceiling severity
}

func refusalFor(reason policy.Reason) refusal {
	switch reason {
	case policy.RateLimited:
		return refusal{"is over its rate limit", warning}
	case policy.Overloaded:
		return refusal{"is shedding load", critical}
	case policy.BulkheadFull:
		return refusal{"has filled its bulkhead", critical}
	case policy.Throttled:
		return refusal{"is overloaded, stalled or out of quota", critical}
	case policy.DeadlineTooShort:
		return refusal{"gets calls with no time left", warning}
	case policy.SwitchedOff:
		return refusal{"is switched off", notice}
	case policy.OutOfOrder:
		return refusal{"has writes that wait behind queued ones", warning}
	case policy.ReadOnly:
		return refusal{"is refusing writes", notice}
	}
	return refusal{"is refusing calls", warning}
}

// refusalGravity weighs the refusals whose cause still stands. Those of a
// graver reason also count towards a milder verdict.
func refusalGravity(m *method) (worst severity) {
	for _, ceiling := range []severity{notice, warning, critical} {
		var refused uint32
		for _, reason := range m.standing {
			if refusalFor(reason).ceiling >= ceiling {
				refused += m.recent.refused(reason)
			}
		}
		worst = max(worst, min(ceiling, gravity(refused, m.recent.calls())))
	}
	return worst
}

// standingReasons returns the reasons for recent refusals that could refuse the
// next call too. A breaker is judged by its state instead.
func standingReasons(v *view, m *method) []policy.Reason {
	return slices.DeleteFunc(m.recent.reasons(), func(reason policy.Reason) bool {
		switch reason {
		case policy.BreakerOpen:
			return true
		case policy.SwitchedOff:
			return !m.rule.switchedOff
		case policy.ReadOnly:
			return !v.status.ReadOnly
		case policy.RateLimited:
			return len(refusingLimits(v, m)) == 0
		case policy.BulkheadFull:
			return m.Bulkhead == nil
		}
		return false
	})
}

// stalled notices a hung dependency before its timeouts do. It gives up after
// a minute: calls that last that long without a timeout are streams.
func (m mark) stalled(now time.Time, inFlight int) bool {
	silence := now.Sub(m.ended)
	return inFlight >= m.held+minCalls && silence >= max(2*time.Second, 10*m.usual) && silence < time.Minute
}
