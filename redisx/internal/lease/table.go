package lease

import (
	"hash/maphash"
	"math"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/spillway/spillway/policy"
)

// MaxKeys caps a Table. Further keys are not remembered, so each of their calls
// goes to the ledger: forgetting a key never gives it a fresh allowance.
const MaxKeys = 1 << 16

// Table holds one instance's leases. It is safe for concurrent use.
type Table struct {
	ledger Ledger
	epoch  time.Time
	seeds  [2]maphash.Seed
	keys   *xsync.Map[digest, *key]
}

// digest stands for a quota's names and shape, whatever their length. With the
// shape in it, a changed rate applies at once and the old lease runs out.
type digest [2]uint64

// NewTable returns an empty table. Call Sweep about once a second.
func NewTable(ledger Ledger) *Table {
	return &Table{
		ledger: ledger,
		epoch:  time.Now(),
		seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		keys:   xsync.NewMap[digest, *key](),
	}
}

// Take spends q.Cost tokens. It waits for the ledger only if the key has
// neither tokens at hand nor a standing refusal.
func (t *Table) Take(q policy.Quota) (policy.Grant, error) {
	if q.Now.IsZero() {
		q.Now = time.Now()
	}
	return t.find(&q).take(max(q.Cost, 1), q.Now.Sub(t.epoch))
}

// Refund keeps q.Cost tokens for the next call, or else for the ledger.
func (t *Table) Refund(q policy.Quota) {
	t.find(&q).refund(max(q.Cost, 1), t.now())
}

// Sweep forgets idle keys.
func (t *Table) Sweep() {
	now := t.now()
	for id, k := range t.keys.All() {
		if k.idle(now) {
			t.keys.Delete(id)
		}
	}
}

// Release gives every borrowed token back.
func (t *Table) Release() {
	for _, k := range t.keys.All() {
		k.release()
	}
}

// Len returns the number of keys remembered.
func (t *Table) Len() int { return t.keys.Size() }

func (t *Table) now() time.Duration { return time.Since(t.epoch) }

func (t *Table) find(q *policy.Quota) *key {
	limit := Limit{Window: q.Algorithm == policy.SlidingWindow, Rate: q.Rate, Burst: q.Burst}
	// As plain words, the shape is hashed in one step and not field by field.
	named := struct {
		name, key string
		shape     [4]uint64
	}{q.Limit, q.Key, [4]uint64{math.Float64bits(q.Rate.Count), uint64(q.Rate.Per), uint64(q.Burst)}}
	if limit.Window {
		named.shape[3] = 1
	}
	id := digest{maphash.Comparable(t.seeds[0], named), maphash.Comparable(t.seeds[1], named)}
	if k, ok := t.keys.Load(id); ok {
		return k
	}
	k := &key{table: t, account: t.ledger.Account(*q), limit: limit}
	if t.keys.Size() < MaxKeys {
		k, _ = t.keys.LoadOrStore(id, k)
	}
	return k
}
