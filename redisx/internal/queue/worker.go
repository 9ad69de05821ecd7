package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/script"
)

const (
	// pollEvery is how often an idle worker looks. A blocking read would hold
	// one of the client's connections, and could not be cancelled.
	pollEvery = 200 * time.Millisecond
	// A call waits between these times after its dependency has failed it,
	minAway, maxAway = 50 * time.Millisecond, 5 * time.Second
	// and between these after a failure that may be its own.
	minAside, maxAside = time.Second, time.Minute
	// maxPushback bounds the wait that a rejection can ask for.
	maxPushback = time.Minute
	// renewals is how often a claim is renewed within the time that it lasts.
	renewals       = 3
	maxReasonBytes = 500
)

// outcome is what became of a claimed call, in the words of lua/settle.lua.
type outcome string

const (
	delivered outcome = "delivered"
	dead      outcome = "dead"
	// away is a failure of the dependency, and aside one that may be the call's alone.
	away  outcome = "away"
	aside outcome = "aside"
	// returned gives up the claim, and working renews it.
	returned outcome = "returned"
	working  outcome = "working"
)

// The replies of lua/settle.lua.
const (
	claimLost    = int64(0)
	backoffBegan = int64(2)
)

// Worker replays the calls of a queue.
type Worker struct {
	Queue       *Queue
	Replay      policy.Replayer
	Log         *slog.Logger
	Concurrency int
	// ClaimFor is how long a call stays with a worker that has fallen silent.
	ClaimFor time.Duration

	redisAway bool
	// indexed is set while every entry is known to have an index.
	indexed bool
}

// claimed is a call that no other worker is given until the claim lapses.
type claimed struct {
	entry
	claim  int64
	lapses time.Time
	// attempts counts its failed replays, and asides those that set it aside.
	attempts, asides int
}

// settlement is what Redis is told of a claimed call.
type settlement struct {
	outcome outcome
	// wait is the time until the call is due again, and pushback the least until
	// its dependency is.
	wait, pushback time.Duration
	letter         record
}

// Run works until ctx ends, and returns once the calls under way have ended too.
func (w *Worker) Run(ctx context.Context) {
	ended := make(chan struct{}, w.Concurrency)
	underWay := 0
	for ctx.Err() == nil {
		var nextTurn <-chan time.Time
		if underWay < w.Concurrency {
			calls, wait := w.fetch(ctx, w.Concurrency-underWay)
			for _, c := range calls {
				underWay++
				go func() {
					defer func() { ended <- struct{}{} }()
					w.handle(ctx, c)
				}()
			}
			nextTurn = time.After(wait)
		}
		select {
		case <-ended:
			underWay--
		case <-nextTurn:
		case <-ctx.Done():
		}
		for ; len(ended) > 0; underWay-- {
			<-ended
		}
	}
	for range underWay {
		<-ended
	}
}

// fetch claims calls that can start at once, and says how soon to look again.
func (w *Worker) fetch(ctx context.Context, most int) ([]claimed, time.Duration) {
	calls, wait, err := w.claim(ctx, most)
	if ctx.Err() != nil {
		return calls, 0
	}
	if err != nil && !w.redisAway {
		w.Log.Warn("spillway: the queue cannot be read; the worker keeps trying", "error", err)
	} else if err == nil && w.redisAway {
		w.Log.Info("spillway: the queue can be read again")
	}
	w.redisAway = err != nil
	if err != nil || wait < 0 {
		return calls, pollEvery
	}
	return calls, min(wait, pollEvery)
}

// claim returns the time until the next call is due, below zero if there is none.
func (w *Worker) claim(ctx context.Context, most int) (calls []claimed, wait time.Duration, err error) {
	if !w.indexed {
		// Check adopts the entries that have no index. A volatile Redis is worked off too.
		err = w.Queue.Check(ctx)
		if err != nil && !errors.Is(err, ErrVolatile) {
			return nil, 0, err
		}
	}
	lapses := time.Now().Add(w.ClaimFor)
	// Calls claimed as ctx ends are given back by handle, not left to lapse.
	reply, err := w.Queue.run(context.WithoutCancel(ctx), claimScript, most, w.ClaimFor.Milliseconds())
	if err != nil {
		return nil, 0, err
	}
	w.indexed = item[int64](reply, 1) == 0
	rows := item[[]any](reply, 2)
	entries, err := parseEntries(rows)
	for i, e := range entries {
		calls = append(calls, claimed{
			entry: e, claim: item[int64](rows[i], 2), lapses: lapses,
			attempts: int(item[int64](rows[i], 3)), asides: int(item[int64](rows[i], 4)),
		})
	}
	return calls, time.Duration(item[int64](reply, 0)) * time.Millisecond, err
}

// handle decides a call's fate. Until Redis has recorded that, the call keeps
// its place, so a crash at any point leaves it for another worker.
func (w *Worker) handle(ctx context.Context, c claimed) {
	call, err := c.record.decode(w.Queue.service, w.Queue.name)
	if err == nil && !call.Expires.IsZero() && time.Now().After(call.Expires) {
		err = errors.New("expired")
	}
	if err != nil {
		w.bury(ctx, c, err)
		return
	}

	interrupted, err := w.deliver(ctx, c, call)
	switch {
	case err == nil:
		w.finish(ctx, c, settlement{outcome: delivered})
	case interrupted:
		w.finish(ctx, c, settlement{outcome: returned})
	case errors.Is(err, policy.ErrUndeliverable):
		c.attempts++
		w.bury(ctx, c, err)
	case errors.Is(err, policy.ErrSetAside):
		if c.asides == 0 {
			w.Log.Info("spillway: a queued call failed; it is tried again later", "error", describe(err))
		}
		w.finish(ctx, c, settlement{outcome: aside, wait: doubled(minAside, maxAside, c.asides)})
	default:
		s := settlement{outcome: away, wait: doubled(minAway, maxAway, c.attempts)}
		if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
			s.pushback = min(rejection.RetryAfter, maxPushback)
		}
		if w.finish(ctx, c, s) == backoffBegan {
			w.Log.Info("spillway: a queued call failed; the worker backs off", "error", describe(err))
		}
	}
}

// doubled returns least, doubled so many times up to most, less up to a half at random.
func doubled(least, most time.Duration, times int) time.Duration {
	const enough = 16
	wait := min(least<<min(times, enough), most)
	return wait - rand.N(wait/2)
}

// deliver replays a call, and meanwhile renews its claim. If that lapses, an
// ordered call is cancelled: it could land after those behind it.
func (w *Worker) deliver(ctx context.Context, c claimed, call policy.QueuedCall) (interrupted bool, err error) {
	replaying, cancel := context.WithCancel(ctx)
	defer cancel()
	lapse := func() {
		if call.Order != "" {
			cancel()
		}
	}
	if time.Now().After(c.lapses) {
		return true, errors.New("its claim has lapsed")
	}
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	var holder sync.WaitGroup
	holder.Go(func() { w.hold(holding, c, lapse) })
	defer func() {
		interrupted = replaying.Err() != nil
		release()
		holder.Wait()
		// Otherwise this call would crash each worker that claimed it.
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: its replay panicked: %v", policy.ErrUndeliverable, p)
		}
	}()
	return false, w.Replay(replaying, call)
}

// hold renews a claim until ctx ends, and calls lapse if it cannot.
func (w *Worker) hold(ctx context.Context, c claimed, lapse func()) {
	timer := time.AfterFunc(time.Until(c.lapses), lapse)
	defer timer.Stop()
	for script.Sleep(ctx, w.ClaimFor/renewals) {
		lapses := time.Now().Add(w.ClaimFor)
		reply, err := w.settle(ctx, c, settlement{outcome: working, wait: w.ClaimFor})
		switch {
		case err != nil:
		case reply == claimLost:
			lapse()
			return
		default:
			timer.Reset(time.Until(lapses))
		}
	}
}

func (w *Worker) bury(ctx context.Context, c claimed, cause error) {
	reason := describe(cause)
	letter := c.record.with(noteAttempts, strconv.Itoa(c.record.attempts()+c.attempts)).with(noteReason, reason)
	if w.finish(ctx, c, settlement{outcome: dead, letter: letter}) != claimLost {
		w.Log.Warn("spillway: a queued call became a dead letter", "reason", reason)
	}
}

// finish settles a call for the last time under its claim.
func (w *Worker) finish(ctx context.Context, c claimed, s settlement) int64 {
	reply, err := w.settle(ctx, c, s)
	if err != nil {
		w.Log.Warn("spillway: a queued call's outcome was not recorded; it may be replayed again", "error", err)
	}
	return reply
}

// settle outlasts ctx, so that a renewal cannot arrive after the outcome.
func (w *Worker) settle(ctx context.Context, c claimed, s settlement) (int64, error) {
	args := []any{c.id, c.claim, string(s.outcome), s.wait.Milliseconds(), s.pushback.Milliseconds(), rand.Float64()}
	reply, err := w.Queue.run(context.WithoutCancel(ctx), settleScript, s.letter.appendTo(args)...)
	code, _ := reply.(int64)
	return code, err
}

// describe returns an error's text, cut short and without the URL that an HTTP
// client puts in it, whose query may hold a credential.
func describe(err error) string {
	text := err.Error()
	if failed, ok := errors.AsType[*url.Error](err); ok {
		text = strings.ReplaceAll(text, " "+strconv.Quote(failed.URL), "")
	}
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "")
}
