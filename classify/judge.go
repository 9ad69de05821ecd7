package classify

import (
	"net/http"
	"time"
)

// Blame says what an attempt shows of its dependency's health.
type Blame uint8

const (
	// Unclear says nothing either way: the caller gave up, allowed too little
	// time, sent what cannot be sent, or was refused.
	Unclear Blame = iota
	// Healthy is an answer from a dependency that works, even a 404.
	Healthy
	// Dependency is a failure that is the dependency's fault.
	Dependency
)

// Verdict is what an attempt means, and whose fault it is.
type Verdict struct {
	Result Result
	Blame  Blame
}

// Ending says whether, and how, an attempt's context has ended.
type Ending uint8

// The endings.
const (
	Running Ending = iota
	Expired
	Abandoned
)

// Bound says whose time limit an attempt ran under.
type Bound uint8

const (
	// Unbounded has no deadline, and at most a backstop that is far beyond any answer.
	Unbounded Bound = iota
	CallersDeadline
	RuleTimeout
	AttemptTimeout
)

// Facts are all that is known of an attempt when it answers, or when the body or
// stream of its answer ends.
type Facts struct {
	// Result is what Answer or Error made of it, and Failed says that it was an error.
	Result Result
	Failed bool
	Ending Ending
	// CallersFault says that the caller brought the failure about.
	CallersFault bool
	// PassedOn says that the error is that of a nested call, which was refused or queued.
	PassedOn bool
	// Replay marks a queued call. One that can never succeed must not shut out live ones.
	Replay bool

	Bound Bound
	// Allowed is the time that the attempt had, and Took what it used. Timeout is
	// the rule's, or 0.
	Allowed, Took, Timeout time.Duration
	// Usual and Slowest are the endpoint's recent healthy latencies, or 0 if unknown.
	Usual, Slowest time.Duration

	// Open says that these are the facts of a body or a stream, which began with
	// the result Began. Stream says that it is meant to stay open.
	Open, Stream bool
	Began        Result
	// Unread says that nobody was waiting for it when it ended.
	Unread bool
	// Served says that a stream has had an answer, and Lasted that this was long ago.
	Served, Lasted bool
}

// Judge decides what an attempt means and whose fault it is. override, if not
// nil, is the user's last word on the result. Judge reads nothing but its arguments.
func Judge(f *Facts, override func(Result) Result) Verdict {
	if f.Open && f.keepsItsAnswer() {
		return Verdict{Result{Class: f.Began.Class, Status: f.Began.Status}, Healthy}
	}
	result := f.attribute()
	if override != nil {
		result = override(result)
	}
	if result.Reason != "" && !result.Retry {
		result.Stop = true
	}
	return Verdict{result, f.blame(&result)}
}

// keepsItsAnswer reports whether the end of a body changes nothing: it ended well,
// its answer was an error already, or its caller was too slow to read it.
func (f *Facts) keepsItsAnswer() bool {
	return !f.Failed && f.Result.Class == Success || f.Began.Class > ClientError ||
		f.Unread && f.Ending == Expired && !f.Stream
}

// attribute goes by the attempt's context, because transports differ in what they
// return once it has ended.
func (f *Facts) attribute() Result {
	result := f.Result
	switch {
	case result.Class == ClientError || result.Class == Success && !f.Failed:
	case f.Failed && f.Ending == Expired:
		result.Class, result.Retry = Timeout, false
	case f.Failed && f.Ending == Abandoned:
		result.Class, result.Retry = Cancelled, false
	case f.PassedOn:
		result = Result{Class: Ignored, Status: NoStatus, Stop: true, Downstream: true}
	case f.CallersFault:
		result.Class, result.Retry = Ignored, false
	}
	if f.Failed && result.Class == Timeout && f.Bound == AttemptTimeout {
		result.Retry = true
	}
	return result
}

func (f *Facts) blame(result *Result) Blame {
	ours := result.Class == Timeout || result.Class == Cancelled
	switch {
	case result.Class == Success || result.Class == ClientError:
		return Healthy
	case f.Served && (ours || f.Lasted):
		// A stream that has served is ended from our side, or by a restart long after.
		return Healthy
	case result.Class != Failure && result.Class != Timeout:
		return Unclear
	case f.CallersFault || f.Replay || result.Downstream:
		return Unclear
	case f.Open && f.Stream && ours && (f.Bound != RuleTimeout || f.Unread):
		// A stream may rightly have nothing to say for as long as its caller listens.
		return Unclear
	case f.hurried(result) && !f.hadLongEnough():
		return Unclear
	}
	return Dependency
}

// Impatient reports whether the call's own caller may be why it came to its Result,
// so that another caller could fare better.
func (f *Facts) Impatient() bool {
	if f.Result.Class == Timeout && f.Result.Retry { // attempt_timeout is the same for all.
		return false
	}
	return f.Result.Class == Cancelled || f.Result.Class > ClientError && f.Bound == CallersDeadline && f.hurried(&f.Result)
}

// hurried reports whether an attempt may have failed for want of time.
func (f *Facts) hurried(result *Result) bool {
	return f.Bound != Unbounded && (result.Class == Timeout || result.Status == http.StatusGatewayTimeout ||
		result.Status == DeadlineExceeded || f.Took >= f.Allowed/2)
}

// A timeout is a failure only if the attempt was allowed far more than the
// endpoint needs: these many times its usual and its slowest latency.
const (
	fairTimesUsual   = 4
	fairTimesSlowest = 2
	fairLeast        = 10 * time.Millisecond
)

// hadLongEnough keeps callers with short deadlines, and long polls, from opening a
// breaker for everyone else. A timeout that the user wrote is long enough, unless
// a queue or earlier attempts used it up.
func (f *Facts) hadLongEnough() bool {
	if f.Bound == AttemptTimeout || f.Timeout > 0 && f.Allowed >= f.Timeout/4*3 {
		return true
	}
	return f.Usual > 0 && f.Allowed >= max(fairTimesUsual*f.Usual, fairTimesSlowest*f.Slowest, fairLeast)
}
