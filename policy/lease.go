package policy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/breaker"
)

// lease is a call whose body or stream goes on.
type lease[Q, A any] struct {
	progress
	attempt attempt
	// whole is set for a stream, which may yet be retried.
	whole *exchange[Q, A]
	// class and status are what the answer's beginning meant.
	class                    classify.Class
	status                   classify.Status
	ended, answered, waiting atomic.Bool
	// settling keeps Answered from racing the end of the call.
	settling     sync.Mutex
	stopWatching func() bool
}

func (x *exchange[Q, A]) lease(a *attempt, result *classify.Result) Lease[A] {
	l := &lease[Q, A]{progress: x.progress, attempt: *a, class: result.Class, status: result.Status}
	if l.attempt.downloading = x.call.Protocol == HTTP; !l.attempt.downloading {
		l.whole = new(*x)
	}
	return l
}

func (l *lease[Q, A]) Watch() { l.stopWatching = context.AfterFunc(l.attempt.ctx, l.expire) }

func (l *lease[Q, A]) unwatch() {
	if l.stopWatching != nil {
		l.stopWatching()
	}
}

func (l *lease[Q, A]) expire() {
	if err := l.attempt.ctx.Err(); !l.ended.Swap(true) {
		l.finish(classify.Error(err), err)
		l.attempt.cancel()
	}
}

func (l *lease[Q, A]) Waiting(waiting bool) { l.waiting.Store(waiting && l.attempt.ctx.Err() == nil) }

func (l *lease[Q, A]) End(result classify.Result, err error) {
	if !l.ended.Swap(true) {
		l.unwatch()
		l.finish(result, err)
		l.attempt.cancel()
	}
}

// Abandon runs on the collector's goroutine, which has no business with the
// caller's contexts. They end with their deadline or their parent.
func (l *lease[Q, A]) Abandon() {
	if !l.ended.Swap(true) {
		l.finish(classify.Result{}, nil)
	}
}

func (l *lease[Q, A]) Answered() {
	l.answered.Store(true)
	now := l.engine.now()
	if l.heard(now, false); l.attempt.ticket.Probe() {
		l.settleOnce(breaker.Success, now)
	}
}

func (l *lease[Q, A]) Retry(result classify.Result, err error) Reply[A] {
	reply := Reply[A]{Err: err, Result: result}
	if l.whole == nil || l.ended.Swap(true) {
		l.End(result, err)
		return reply
	}
	l.unwatch()
	now := l.engine.now()
	l.settleOnce(l.verdict(&reply.Result, &reply.Err, now), now)
	a := l.attempt
	a.ended = now
	l.whole.persist(&a, &reply)
	return reply
}

func (l *lease[Q, A]) Pacer() *Pacer { return l.pacer() }

func (l *lease[Q, A]) finish(result classify.Result, err error) {
	now, verdict := l.engine.now(), breaker.Success
	// An answer stays what it was if it is an error, or its caller was too slow
	// to read it.
	if err == nil || l.class > classify.ClientError || l.info.Protocol == HTTP && l.unread() {
		result = classify.Result{Class: l.class, Status: l.status}
	} else if verdict = l.verdict(&result, &err, now); result.Stop {
		l.spendRetries()
	}
	// A stream that has served is healthy if it is ended from our side, or only
	// breaks long after, as all do when their server restarts.
	if l.stream && (l.answered.Load() || l.info.Protocol == HTTP) &&
		(result.Class == classify.Timeout || result.Class == classify.Cancelled || now-l.attempt.ended > l.rule.breaker.Window) {
		verdict = breaker.Success
	}
	// The last read of a body that has come to its end leaves waiting set.
	if err == nil && l.attempt.downloading && l.waiting.Load() && !l.stream && l.class == classify.Success {
		l.downloads.Learn(now - l.attempt.start)
	}
	l.settleOnce(verdict, now)
	l.release(&l.attempt)
	l.end(&result, now)
}

func (l *lease[Q, A]) verdict(result *classify.Result, err *error, now time.Duration) breaker.Verdict {
	verdict := l.judge(&l.attempt, result, err, now)
	// A stream may rightly have nothing to say for as long as its caller listens.
	if l.stream && result.Class == classify.Timeout && (!l.own || l.unread()) {
		return breaker.Ignored
	}
	return verdict
}

// unread reports whether the call timed out while nobody was waiting for it.
func (l *lease[Q, A]) unread() bool { return !l.waiting.Load() && l.attempt.timedOut() }

func (l *lease[Q, A]) settleOnce(verdict breaker.Verdict, now time.Duration) {
	l.settling.Lock()
	a := attempt{start: l.attempt.start, ended: l.attempt.ended, ticket: l.attempt.ticket, unsettled: l.attempt.unsettled}
	l.attempt.unsettled = false
	l.settling.Unlock()
	l.settle(&a, now, verdict)
}
