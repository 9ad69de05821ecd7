package lease

import (
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

// key is one instance's view of one balance. It has at most one request for
// tokens under way; calls that arrive meanwhile share the next one. Times count
// from the table's epoch.
type key struct {
	table   *Table
	account string
	limit   Limit

	mu      sync.Mutex
	held    int
	expires time.Duration
	expiry  *time.Timer
	asking  bool
	waiters []waiter
	demand  demand
	empty   shortage
	// left is the ledger's balance at its last reply, which grows at refill.
	left   int
	refill time.Duration
}

type waiter struct {
	cost   int
	answer chan<- answer
}

type answer struct {
	grant policy.Grant
	err   error
}

// shortage records that the ledger had less than unit left.
type shortage struct {
	unit                   int
	found, until, refilled time.Duration
	steps                  []Step
}

func (s *shortage) covers(cost int, now time.Duration) bool { return now < s.until && cost >= s.unit }

// demand counts the tokens asked for in this horizon and the one before.
type demand struct {
	since             time.Duration
	current, previous int
}

func (d *demand) add(cost int, now time.Duration) {
	age := now - d.since
	if age >= 2*horizon {
		*d = demand{since: now}
	} else if age >= horizon {
		*d = demand{since: now, previous: d.current}
	}
	d.current += cost
}

func (k *key) take(cost int, now time.Duration) (policy.Grant, error) {
	k.mu.Lock()
	k.demand.add(cost, now)
	if k.held >= cost && now < k.expires && len(k.waiters) == 0 {
		k.held -= cost
		grant := k.grant(now)
		if !k.asking && !k.empty.covers(cost, now) && k.held*3 < k.batch(cost) {
			k.askAndUnlock(cost)
		} else {
			k.mu.Unlock()
		}
		return grant, nil
	}
	if k.empty.covers(cost, now) {
		refusal := k.refusal(cost, now)
		k.mu.Unlock()
		return refusal, nil
	}
	answers := make(chan answer, 1)
	k.waiters = append(k.waiters, waiter{cost, answers})
	if k.asking {
		k.mu.Unlock()
	} else {
		k.askAndUnlock(cost)
	}
	a := <-answers
	return a.grant, a.err
}

// batch is how many tokens the key would like to have at hand.
func (k *key) batch(cost int) int {
	recent := max(k.demand.current, k.demand.previous)
	if recent < busyCalls*cost {
		return 0
	}
	batch := min(recent, k.limit.maxHeld(k.table.ledger.Instances()))
	return batch - batch%cost
}

func (k *key) grant(now time.Duration) policy.Grant {
	return policy.Grant{OK: true, Remaining: k.left + k.held, Refill: max(k.refill-now, 0)}
}

func (k *key) refusal(cost int, now time.Duration) policy.Grant {
	wait := k.empty.refilled - now
	switch {
	case !k.limit.Window:
		wait += time.Duration(float64(cost-k.empty.unit) * float64(k.limit.Rate.Per) / k.limit.Rate.Count)
	case cost > k.empty.unit:
		for _, step := range k.empty.steps {
			wait = max(wait, k.empty.found+step.Wait-now)
			if step.Room >= cost {
				break
			}
		}
	}
	return policy.Grant{RetryAfter: wait}
}

// askAndUnlock asks for what the waiters need and a batch besides. The ledger
// is called unlocked, because it may answer at once.
func (k *key) askAndUnlock(unit int) {
	want := -k.held
	for _, w := range k.waiters {
		want += w.cost
		unit = min(unit, w.cost)
	}
	want += k.batch(unit)
	want = max((want+unit-1)/unit, 1) * unit
	k.asking = true
	k.mu.Unlock()
	request := Request{Account: k.account, Limit: k.limit, Unit: unit, Want: want}
	k.table.ledger.Send(request, func(reply Reply, err error) { k.settle(unit, want, reply, err) })
}

// settle answers the waiters that a reply decides, and asks again for the rest.
func (k *key) settle(unit, want int, reply Reply, err error) {
	now := k.table.now()
	k.mu.Lock()
	k.asking = false
	k.held += reply.Granted
	if err == nil {
		k.left, k.refill = reply.Left, now+reply.Refill
	}
	if err == nil && reply.Granted < want {
		wait := max(reply.Wait, k.limit.pause(unit, k.table.ledger.Instances()))
		k.empty = shortage{unit: unit, found: now, until: now + min(wait, recheck), refilled: now + wait, steps: reply.Steps}
	}
	var rest []waiter
	for _, w := range k.waiters {
		switch {
		case k.held >= w.cost:
			k.held -= w.cost
			w.answer <- answer{grant: k.grant(now)}
		case err != nil:
			w.answer <- answer{err: err}
		case k.empty.covers(w.cost, now):
			w.answer <- answer{grant: k.refusal(w.cost, now)}
		default:
			rest = append(rest, w)
		}
	}
	k.waiters = rest
	if reply.Granted > 0 && k.held > 0 {
		k.keep(now)
	}
	if len(rest) > 0 {
		k.askAndUnlock(rest[0].cost)
	} else {
		k.mu.Unlock()
	}
}

func (k *key) refund(cost int, now time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held += cost
	// A running lease is not prolonged, or refunds could hold it for ever.
	if now >= k.expires {
		k.keep(now)
	}
}

// keep starts the life of the tokens at hand.
func (k *key) keep(now time.Duration) {
	k.expires = now + life
	if k.expiry == nil {
		k.expiry = time.AfterFunc(life, k.release)
	} else {
		k.expiry.Reset(life)
	}
}

// release gives the tokens at hand back. If that fails they are lost, which
// errs on the side of the limit.
func (k *key) release() {
	k.mu.Lock()
	back := k.held
	k.held, k.expires = 0, 0
	k.mu.Unlock()
	if back > 0 {
		k.table.ledger.Send(Request{Account: k.account, Limit: k.limit, Unit: 1, Back: back}, func(Reply, error) {})
	}
}

func (k *key) idle(now time.Duration) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.held == 0 && !k.asking && now >= k.empty.until && now-k.demand.since >= 2*horizon
}
