// Package ledger keeps the balances of cluster limits in Redis, and knows when
// Redis, or one node of it, is away.
package ledger

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed" // For the scripts.
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/lease"
	"github.com/spillway/spillway/redisx/internal/script"
)

const (
	// countedFor is how long after its last check an instance is still counted.
	countedFor = 5 * time.Second
	// patience is the least time allowed for a check, which may have to connect.
	patience = 250 * time.Millisecond
	// limitsFormat is part of every key, so that two formats never meet.
	limitsFormat = "v1:"
)

var (
	//go:embed bucket.lua
	bucketSource string
	//go:embed window.lua
	windowSource string
	//go:embed census.lua
	censusSource string

	bucketScript = script.New(bucketSource)
	windowScript = script.New(windowSource)
	censusScript = script.New(censusSource)
)

// ErrStopped is the answer of a ledger that is closed.
var ErrStopped = errors.New("redisx: the store belongs to no running engine")

// Settings say where a ledger's keys are, and how long Redis may take.
type Settings struct {
	Prefix, Secret string
	Timeout        time.Duration
	// Service names the instances that count one another.
	Service string
	// Program, if set, keeps these limits apart from another program's.
	Program string
}

// Ledger is the lease.Ledger that Redis keeps, with its count of instances.
type Ledger struct {
	// client is for checks, which do not go through the links.
	client   redis.UniversalClient
	settings Settings
	nodes    *nodes

	censusKey, id string
	instances     atomic.Int64
	// counts holds the latest readings, of which the highest is believed: after
	// an outage, the first instances to return would count only themselves.
	counts [4]int64
}

// New returns a ledger that has not yet spoken to Redis.
func New(client redis.UniversalClient, s Settings) *Ledger {
	l := &Ledger{client: client, settings: s, nodes: newNodes(client, s.Timeout), id: rand.Text()}
	if single, ok := client.(*redis.Client); ok {
		// A check that is abandoned must not keep its place in the client's pool.
		l.client = single.WithTimeout(max(s.Timeout, patience) + time.Second)
	}
	l.censusKey = l.key("instances", s.Service, "")
	return l
}

// key names a Redis key by a hash, so that no client's text is stored or
// chooses a slot. Lengths keep different pairs from hashing alike.
func (l *Ledger) key(kind, name, client string) string {
	text := make([]byte, 0, 256)
	for _, part := range [...]string{l.settings.Secret, l.settings.Program + name, client} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	tag := base64.RawURLEncoding.AppendEncode(text[:0], sum[:18])
	return l.settings.Prefix + limitsFormat + kind + ":{" + string(tag) + "}"
}

// Account implements lease.Ledger.
func (l *Ledger) Account(q policy.Quota) string {
	if q.Algorithm == policy.SlidingWindow {
		return l.key("window", q.Limit, q.Key)
	}
	return l.key("bucket", q.Limit, q.Key)
}

// Instances implements lease.Ledger.
func (l *Ledger) Instances() int { return int(l.instances.Load()) }

// Err is the outage of any one node.
func (l *Ledger) Err() error { return l.nodes.err() }

// Away returns the outage of the server that holds q's balance, if it has one.
func (l *Ledger) Away(q *policy.Quota) error {
	if l.nodes.shared.outages.Load() == 0 {
		return nil
	}
	if !l.nodes.mapped.Load() {
		return l.nodes.rest.err()
	}
	return l.nodes.linkFor(l.Account(*q)).err()
}

// Send implements lease.Ledger.
func (l *Ledger) Send(r lease.Request, done func(lease.Reply, error)) {
	l.nodes.linkFor(r.Account).send(job{command: charge(r), key: r.Account, done: done})
}

func charge(r lease.Request) *script.Command {
	algorithm := bucketScript
	if r.Limit.Window {
		algorithm = windowScript
	}
	period := max(r.Limit.Rate.Per.Microseconds(), 1)
	return algorithm.Command(1, r.Account, r.Limit.Rate.Count, period, r.Limit.Burst, r.Unit, r.Want, r.Back)
}

// charged reads the result of a command made by charge.
func charged(c *script.Command) (lease.Reply, error) {
	values, err := c.Int64Slice()
	if err != nil {
		return lease.Reply{}, err
	}
	const fixed = 4
	if len(values) < fixed {
		return lease.Reply{}, fmt.Errorf("unexpected reply %v", values)
	}
	micros := func(i int) time.Duration { return time.Duration(values[i]) * time.Microsecond }
	reply := lease.Reply{Granted: int(values[0]), Wait: micros(1), Left: int(values[2]), Refill: micros(3)}
	for i := fixed; i+1 < len(values); i += 2 {
		reply.Steps = append(reply.Steps, lease.Step{Wait: micros(i), Room: int(values[i+1])})
	}
	return reply, nil
}

// Check counts this instance in, ends the outages that are over, and dismisses
// idle senders. It is called from one goroutine at a time.
func (l *Ledger) Check(ctx context.Context) {
	defer l.nodes.dismissIdle()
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
		o := link.outage.Load()
		if o != nil && link != failed {
			probes.Go(func() {
				if l.probe(ctx, o.keys) {
					link.restore(o)
				}
			})
		}
	}
	probes.Wait()
}

func (l *Ledger) count(ctx context.Context) error {
	timeout := max(l.settings.Timeout, patience)
	if err := l.nodes.mapSlots(ctx, timeout); err != nil {
		return err
	}
	reply, err := script.Run(ctx, l.client, timeout, censusScript.Command(1, l.censusKey, l.id, countedFor.Milliseconds()))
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
func (l *Ledger) probe(ctx context.Context, failed []string) bool {
	var probes []*script.Command
	for _, key := range failed {
		probes = append(probes, charge(lease.Request{
			Account: l.settings.Prefix + limitsFormat + "probe:" + key[strings.LastIndexByte(key, '{'):],
			Limit:   lease.Limit{Rate: policy.Rate{Count: 1, Per: time.Second}, Burst: 1},
			Unit:    1,
			Want:    1,
		}))
	}
	// Running out of time is one more way not to have passed.
	passed, _ := script.Within(ctx, l.settings.Timeout, func(ctx context.Context) (bool, error) {
		script.Execute(ctx, l.client, probes...)
		return !slices.ContainsFunc(probes, func(c *script.Command) bool { return c.Err() != nil }), nil
	})
	if !passed {
		script.Rediscover(ctx, l.client)
	}
	return passed
}

// Close sends what is still queued, and counts this instance out.
func (l *Ledger) Close() {
	healthy := l.nodes.linkFor(l.censusKey).err() == nil
	l.nodes.close()
	if healthy {
		// If this fails, the count forgets the instance by itself.
		_, _ = script.Within(context.Background(), l.settings.Timeout, func(ctx context.Context) (int64, error) {
			return l.client.ZRem(ctx, l.censusKey, l.id).Result()
		})
	}
}
