package load

import (
	"math"
	"net/http"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	vegeta "github.com/tsenart/vegeta/v12/lib"

	"github.com/spillway/spillway/classify"
)

// The response headers that a Sample is read from.
const (
	headerGRPCStatus = "Grpc-Status"
	headerReason     = "X-Reject-Reason"
	headerRetryAfter = "Retry-After"
	headerFallback   = "X-Fallback"
)

// Outcome is how a call ended, as its caller saw it.
type Outcome uint8

// The outcomes.
const (
	// Good is a successful answer.
	Good Outcome = iota
	// Fallback is a successful answer that says it came from a fallback.
	Fallback
	// Refused is a 429, or any error that gives a reason for rejection.
	Refused
	// Failed is every other error, a redirect, or no answer in time.
	Failed
)

// Sample is one call.
type Sample struct {
	Sent    time.Time
	Latency time.Duration
	// Lag is how long after its turn the call left.
	Lag     time.Duration
	Outcome Outcome
	// RetryAfter says whether the answer told when to come back.
	RetryAfter bool
	// Problem is the status or error of a call that was refused or failed.
	Problem string
}

func newSample(result *vegeta.Result, due time.Time) Sample {
	s := Sample{
		Sent:       result.Timestamp,
		Latency:    result.Latency,
		Lag:        max(result.Timestamp.Sub(due), 0),
		RetryAfter: result.Headers.Get(headerRetryAfter) != "",
	}
	status := classify.Status(result.Code)
	if code, err := strconv.Atoi(result.Headers.Get(headerGRPCStatus)); err == nil {
		status = classify.Status(code)
	}
	switch {
	case result.Code == 0:
		s.Outcome, s.Problem = Failed, withoutURL(result.Error)
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest && status != http.StatusNotModified:
		// It may well lead to a login page, and then the endpoint did no work.
		s.Outcome, s.Problem = Failed, "status "+status.String()+", a redirect (give the final URL, or the header that logs in)"
	case status == classify.OK || status.IsHTTP() && status < http.StatusBadRequest:
		if result.Headers.Get(headerFallback) != "" {
			s.Outcome = Fallback
		}
	case status == http.StatusTooManyRequests || result.Headers.Get(headerReason) != "":
		s.Outcome, s.Problem = Refused, "status "+status.String()
	default:
		s.Outcome, s.Problem = Failed, "status "+status.String()
	}
	return s
}

// withoutURL drops the start of a url.Error's text, as a query may hold a secret.
func withoutURL(message string) string {
	if _, cause, ok := strings.Cut(message, `": `); ok {
		return cause
	}
	return message
}

// Samples is a set of calls.
type Samples []Sample

// Between returns the calls sent from from until to.
func (s Samples) Between(from, to time.Time) Samples {
	return s.where(func(x Sample) bool { return !x.Sent.Before(from) && x.Sent.Before(to) })
}

// With returns the calls that had one of the outcomes.
func (s Samples) With(outcomes ...Outcome) Samples {
	return s.where(func(x Sample) bool { return slices.Contains(outcomes, x.Outcome) })
}

func (s Samples) where(keep func(Sample) bool) (kept Samples) {
	for _, x := range s {
		if keep(x) {
			kept = append(kept, x)
		}
	}
	return kept
}

// Latency returns a quantile of the latencies, or zero if there are no calls.
func (s Samples) Latency(q float64) time.Duration {
	return s.quantile(q, func(x Sample) time.Duration { return x.Latency })
}

// Lag returns a quantile of the lags, or zero if there are no calls.
func (s Samples) Lag(q float64) time.Duration {
	return s.quantile(q, func(x Sample) time.Duration { return x.Lag })
}

func (s Samples) quantile(q float64, of func(Sample) time.Duration) time.Duration {
	if len(s) == 0 {
		return 0
	}
	values := make([]time.Duration, len(s))
	for i, x := range s {
		values[i] = of(x)
	}
	slices.Sort(values)
	return values[max(int(math.Ceil(q*float64(len(values))))-1, 0)]
}

// Round shortens a duration to about three digits, for people to read.
func Round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit)
}

// EndedSince returns the tail of a flow's samples that ended at t or later.
func (s Samples) EndedSince(t time.Time) Samples {
	return s[sort.Search(len(s), func(i int) bool { return !s[i].Sent.Add(s[i].Latency).Before(t) }):]
}
