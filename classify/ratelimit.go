package classify

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// waitHeaders say outright how long to wait, the most exact first.
var waitHeaders = [...]struct {
	name string
	unit time.Duration
}{
	{"Retry-After-Ms", time.Millisecond}, {"X-Ms-Retry-After-Ms", time.Millisecond},
	{"X-Amz-Retry-After", time.Millisecond}, {"X-Ratelimit-Reset-After", time.Second},
	{"Retry-After", time.Second}, {"X-Retry-After", time.Second}, {"X-Ratelimit-Retry-After", time.Second},
}

// HeaderSignals reads what the headers of an error response say about retrying, in
// the spellings of large providers and CDNs. A time is measured against the
// response's Date, since their clocks differ from ours; now stands in for none.
func HeaderSignals(status Status, header http.Header, now time.Time) (s Signals) {
	if date, err := http.ParseTime(header.Get("Date")); err == nil && date.Sub(now).Abs() > clockTolerance {
		now = date
	}
	advice := header.Get("X-Should-Retry")
	s.Stop, s.Again = strings.EqualFold(advice, "false"), strings.EqualFold(advice, "true")
	for _, h := range waitHeaders {
		if values := header[h.name]; len(values) > 0 && !s.HasWait {
			s.Wait, s.HasWait = readWait(values[0], h.unit, now)
		}
	}
	s.Limited = throttledByAWS(header.Get("X-Amzn-Errortype"))
	if !tooManyRequests(status) && status != http.StatusForbidden {
		return s
	}
	quota := readQuota(header, now)
	// Every response may describe its quota, so a 403 is the limit's only if that is used up.
	s.Limited = s.Limited || tooManyRequests(status) || s.HasWait || quota.usedUp
	if s.Limited && !s.HasWait {
		s.Wait, s.HasWait = quota.wait, quota.hasWait
	}
	return s
}

// throttledByAWS knows the errors with which AWS answers 400 to a caller over its limit.
func throttledByAWS(errorType string) bool {
	return strings.Contains(errorType, "Throttl") || strings.Contains(errorType, "ThroughputExceeded") ||
		strings.Contains(errorType, "RequestLimitExceeded")
}

// clockTolerance is how far a Date, which has whole seconds and is cached, may be
// from a clock that agrees with it.
const clockTolerance = 2 * time.Second

// quota is what a response says of its rate limits.
type quota struct {
	wait            time.Duration
	hasWait, usedUp bool
}

// add counts one limit. The wait is the longest of those that are used up or, if
// none says that it is, the shortest of those that do not say.
func (q *quota) add(remaining, reset string, now time.Time) {
	left, err := strconv.ParseFloat(strings.TrimSpace(remaining), 64)
	usedUp := err == nil && left < 1
	wait, hasWait := readWait(reset, time.Second, now)
	switch {
	case usedUp && !q.usedUp:
		*q = quota{wait, hasWait, true}
	case !hasWait:
	case usedUp:
		q.wait, q.hasWait = max(q.wait, wait), true
	case err != nil && !q.usedUp && (!q.hasWait || wait < q.wait):
		q.wait, q.hasWait = wait, true
	}
}

// readQuota pairs each header such as X-RateLimit-Remaining, X-Rate-Limit-Remaining or
// X-Ratelimit-Remaining-Tokens with the one that has Reset in the same place.
func readQuota(header http.Header, now time.Time) (q quota) {
	for name, values := range header {
		switch {
		case len(values) == 0 || !strings.Contains(name, "Ratelimit") && !strings.Contains(name, "Rate-Limit"):
		case name == "Ratelimit":
			q.addFields(strings.Join(values, ","), now)
		case strings.Contains(name, "Remaining"):
			q.add(values[0], header.Get(strings.Replace(name, "Remaining", "Reset", 1)), now)
		case strings.Contains(name, "Reset") && len(header[strings.Replace(name, "Reset", "Remaining", 1)]) == 0:
			q.add("", values[0], now)
		}
	}
	return q
}

// addFields reads the IETF's RateLimit header, in the forms of its drafts:
// `limit=9, remaining=0, reset=5`, `"api";r=0;t=5` and `"api";a=0;w=5`.
func (q *quota) addFields(value string, now time.Time) {
	var remaining, reset string
	for field := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ';' }) {
		switch name, number, hasValue := strings.Cut(strings.TrimSpace(field), "="); {
		case !hasValue: // The name of the next limit.
			q.add(remaining, reset, now)
			remaining, reset = "", ""
		case name == "remaining" || name == "r" || name == "a":
			remaining = number
		case name == "reset" || name == "t" || name == "w":
			reset = number
		}
	}
	q.add(remaining, reset, now)
}
