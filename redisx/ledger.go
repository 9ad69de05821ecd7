package redisx

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/lease"
)

const (
	checkEvery = time.Second
	probeEvery = 250 * time.Millisecond
	// countedFor is how long after its last check an instance is still counted.
	countedFor = 5 * time.Second
	// patience is the least time allowed for a check, which may have to connect.
	patience = 250 * time.Millisecond
	// limitsFormat is part of every key, so that two formats never meet.
	limitsFormat = "v1:"
)

// ledger is the lease.Ledger that Redis keeps, with its count of instances.
type ledger struct {
	client  redis.UniversalClient
	options options
	nodes   *nodes

	censusKey, id string
	instances     atomic.Int64
	// counts holds the latest readings, of which the highest is believed: after
	// an outage, the first instances to return would count only themselves.
	counts [4]int64
}

func newLedger(client redis.UniversalClient, o options, service string) *ledger {
	l := &ledger{client: client, options: o, nodes: newNodes(client, o.timeout), id: rand.Text()}
	// A check that is abandoned must not keep its place in the client's pool.
	if b := bounded(client, max(o.timeout, patience)); b != nil {
		l.client = b
	}
	l.censusKey = l.key("instances", service, "")
	return l
}

// key names a Redis key by a hash, so that no client's text is stored or
// chooses a slot. Lengths keep different pairs from hashing alike.
func (l *ledger) key(kind, name, client string) string {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{l.options.secret, name, client} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	tag := base64.RawURLEncoding.AppendEncode(text[:0], sum[:18])
	return l.options.prefix + limitsFormat + kind + ":{" + string(tag) + "}"
}

func (l *ledger) Account(q policy.Quota) string {
	if q.Algorithm == policy.SlidingWindow {
		return l.key("window", q.Limit, q.Key)
	}
	return l.key("bucket", q.Limit, q.Key)
}

func (l *ledger) Instances() int { return int(l.instances.Load()) }

// away returns the outage of the server that holds q's balance, if it has one.
func (l *ledger) away(q *policy.Quota) error {
	if l.nodes.shared.outages.Load() == 0 {
		return nil
	}
	if !l.nodes.mapped.Load() {
		return l.nodes.rest.err()
	}
	return l.nodes.linkFor(l.Account(*q)).err()
}

func (l *ledger) Send(r lease.Request, done func(lease.Reply, error)) {
	l.nodes.linkFor(r.Account).send(job{command: charge(r), key: r.Account, awaited: r.Awaited, done: done})
}

func charge(r lease.Request) *command {
	script := bucketScript
	if r.Limit.Window {
		script = windowScript
	}
	period := max(r.Limit.Rate.Per.Microseconds(), 1)
	return script.command(1, r.Account, r.Limit.Rate.Count, period, r.Limit.Burst, r.Unit, r.Want, r.Back)
}

// charged reads the result of a command made by charge.
func charged(c *command) (lease.Reply, error) {
	values, err := c.Int64Slice()
	if err != nil {
		return lease.Reply{}, err
	}
	if len(values) != 2 {
		return lease.Reply{}, fmt.Errorf("unexpected reply %v", values)
	}
	return lease.Reply{Granted: int(values[0]), Wait: time.Duration(values[1]) * time.Microsecond}, nil
}

// check counts this instance in, and ends the outages that are over. It is
// called from one goroutine at a time.
func (l *ledger) check(ctx context.Context) {
	err := l.count(ctx)
	if ctx.Err() != nil {
		return
	}
	var failed *link
	if err != nil {
		failed = l.nodes.linkFor(l.censusKey)
		_ = failed.trip(err, l.censusKey) // Health reports it.
	}
	var probes sync.WaitGroup
	for link := range l.nodes.all() {
		if o := link.outage.Load(); o != nil && link != failed {
			probes.Go(func() {
				if l.probe(ctx, o.keys) {
					link.restore(o)
				}
			})
		}
	}
	probes.Wait()
}

func (l *ledger) count(ctx context.Context) error {
	timeout := max(l.options.timeout, patience)
	if err := l.nodes.mapSlots(ctx, timeout); err != nil {
		return err
	}
	reply, err := run(ctx, l.client, timeout, censusScript.command(1, l.censusKey, l.id, countedFor.Milliseconds()))
	if err != nil {
		return err
	}
	copy(l.counts[1:], l.counts[:])
	l.counts[0], _ = reply.(int64)
	l.instances.Store(slices.Max(l.counts[:]))
	return nil
}

// probe charges keys of its own in the slots of those that failed: in a
// cluster, an answer from another node would prove nothing.
func (l *ledger) probe(ctx context.Context, failed []string) bool {
	var probes []*command
	for _, key := range failed {
		probes = append(probes, charge(lease.Request{
			Account: l.options.prefix + limitsFormat + "probe:" + key[strings.LastIndexByte(key, '{'):],
			Limit:   lease.Limit{Rate: policy.Rate{Count: 1, Per: time.Second}, Burst: 1},
			Unit:    1,
			Want:    1,
		}))
	}
	// Running out of time is one more way not to have passed.
	passed, _ := within(ctx, l.options.timeout, func(ctx context.Context) (bool, error) {
		execute(ctx, l.client, probes...)
		return !slices.ContainsFunc(probes, func(c *command) bool { return c.Err() != nil }), nil
	})
	if !passed {
		rediscover(ctx, l.client)
	}
	return passed
}

// close sends what is still queued, and counts this instance out.
func (l *ledger) close() {
	healthy := l.nodes.linkFor(l.censusKey).err() == nil
	l.nodes.close()
	if healthy {
		// If this fails, the count forgets the instance by itself.
		_, _ = within(context.Background(), l.options.timeout, func(ctx context.Context) (int64, error) {
			return l.client.ZRem(ctx, l.censusKey, l.id).Result()
		})
	}
}
