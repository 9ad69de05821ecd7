// Package queue keeps one queue of calls in Redis, and works it off. The scripts
// in lua/ decide which call goes when, so that any number of workers act as one;
// lua/common.lua describes the keys.
package queue

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/script"
)

//go:embed lua
var sources embed.FS

var (
	adoptScript   = load("common", "adopt")
	claimScript   = load("common", "claim")
	enqueueScript = load("common", "enqueue")
	holdsScript   = load("holds")
	reviveScript  = load("common", "revive")
	settleScript  = load("common", "settle")
	surveyScript  = load("common", "survey")
)

func load(names ...string) *script.Script {
	var source []byte
	for _, name := range names {
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, part...)
	}
	return script.New(string(source))
}

const (
	// noLine is the line of a call that keeps no order.
	noLine = "-"
	// wordBytes is how much of a hash names a line or a dependency.
	wordBytes = 12
)

// The reasons for which Enqueue refuses a call that Redis has seen.
var (
	ErrFull     = errors.New("the queue is full")
	ErrVolatile = errors.New("this Redis can lose queued calls")
)

// Settings are those of the spool that a queue belongs to.
type Settings struct {
	Prefix  string
	Timeout time.Duration
	// Volatile accepts a Redis that can lose calls.
	Volatile bool
}

// Queue is one queue. It is safe for concurrent use.
type Queue struct {
	client        redis.UniversalClient
	settings      Settings
	service, name string
	// base begins its keys, which share a slot.
	base string
	seen lastSeen

	adopting sync.Mutex
	// adoptedTo is the id up to which entries have been given an index.
	adoptedTo string
}

// New names a queue. It does not speak to Redis.
func New(client redis.UniversalClient, settings Settings, service, name string) *Queue {
	base := settings.Prefix + "queue:{" + url.QueryEscape(service) + ":" + url.QueryEscape(name) + "}:"
	return &Queue{client: client, settings: settings, service: service, name: name, base: base}
}

// Enqueue stores a call, unless the queue holds limit calls and dead letters.
func (q *Queue) Enqueue(ctx context.Context, call policy.QueuedCall, limit int) error {
	r, err := encode(call)
	if err != nil {
		return q.wrap(err)
	}
	// A Redis that was frozen must not store a call whose caller was told that it
	// failed: it would undo the writes that have been made since.
	patience := q.settings.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
	}
	givenUp := q.seen.onRedisClock(time.Now().Add(patience))
	line := lineOf(call.Order)
	reply, err := q.run(ctx, enqueueScript, r.appendTo([]any{limit, q.settings.Volatile, givenUp, dependencyOf(&call), line})...)
	if err != nil {
		return q.wrap(err)
	}
	switch verdict, detail := item[string](reply, 0), item[string](reply, 1); {
	case verdict == "stored":
		q.seen.note(line, true, time.Now())
		return nil
	case verdict == "volatile":
		return q.wrap(volatile(detail))
	case verdict == "late":
		return q.wrap(script.TimeoutError(q.settings.Timeout))
	case detail != "0":
		return q.wrap(fmt.Errorf("%w: dead letters take %s of its %d places; replay or discard them", ErrFull, detail, limit))
	}
	return q.wrap(ErrFull)
}

func volatile(needs string) error {
	return fmt.Errorf("%w: give it %s, or accept the risk with redisx.WithVolatile()", ErrVolatile, needs)
}

// Len counts the calls that are not yet delivered, and the dead letters.
func (q *Queue) Len(ctx context.Context) (waiting, dead int, err error) {
	var lengths [2]int64
	for i, key := range []string{q.base + "calls", q.base + "dead"} {
		reply, err := q.do(ctx, "xlen", key)
		if err != nil {
			return 0, 0, q.wrap(err)
		}
		lengths[i], _ = reply.(int64)
	}
	return int(lengths[0]), int(lengths[1]), nil
}

// lineOf names the line in which the calls of one order wait.
func lineOf(order string) string {
	if order == "" {
		return noLine
	}
	return word(order)
}

// dependencyOf names what a call needs in order to be delivered.
func dependencyOf(call *policy.QueuedCall) string {
	target, err := url.Parse(call.Target)
	if call.Protocol == policy.HTTP && err == nil {
		return word(target.Host)
	}
	return word(cmp.Or(call.Target, call.Method))
}

// word stands for any text, in a form that the scripts can sort and split.
func word(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:wordBytes])
}

// run calls a script that begins with lua/common.lua.
func (q *Queue) run(ctx context.Context, s *script.Script, args ...any) (any, error) {
	var keys []any
	for _, key := range [...]string{"calls", "dead", "index", "lines", "due", "turns", "backoffs", "aside"} {
		keys = append(keys, q.base+key)
	}
	return script.Run(ctx, q.client, q.settings.Timeout, s.Command(len(keys), append(keys, args...)...))
}

// do runs a plain command that is safe to repeat.
func (q *Queue) do(ctx context.Context, args ...any) (any, error) {
	return script.Within(ctx, q.settings.Timeout, func(ctx context.Context) (any, error) {
		return q.client.Do(ctx, args...).Result()
	})
}

// entries runs a command that lists a stream.
func (q *Queue) entries(ctx context.Context, args ...any) ([]entry, error) {
	reply, err := q.do(ctx, args...)
	if err != nil {
		return nil, err
	}
	return parseEntries(reply)
}

func (q *Queue) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisx: queue %q of service %q: %w", q.name, q.service, err)
}

// item returns one element of a list that a script returned.
func item[T string | int64 | []any](reply any, i int) (value T) {
	list, _ := reply.([]any)
	if i < len(list) {
		value, _ = list[i].(T)
	}
	return value
}
