package classify

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// RetryAfter reads a Retry-After header: seconds, a date, or what providers send in
// their place. It reports false for nonsense. An enormous value becomes the longest
// Duration, and a date in the past becomes zero.
func RetryAfter(value string, now time.Time) (time.Duration, bool) {
	return readWait(value, time.Second, now)
}

// A number of seconds in one of these ranges is no wait, but a Unix time in seconds
// or milliseconds between the years 2001 and 2096.
const (
	leastUnix, mostUnix           = 1e9, 4e9
	leastUnixMilli, mostUnixMilli = 1e12, 4e12
)

// readWait reads a number of units, a Unix time, a duration such as 6m0s, or a date.
func readWait(value string, unit time.Duration, now time.Time) (time.Duration, bool) {
	value = strings.TrimSpace(value)
	if n, err := strconv.ParseFloat(value, 64); err == nil && strings.Trim(value, "0123456789.") == "" {
		switch {
		case unit == time.Second && n >= leastUnix && n < mostUnix:
			return until(time.UnixMilli(int64(math.Round(n*1000))), now), true
		case unit == time.Second && n >= leastUnixMilli && n < mostUnixMilli:
			return until(time.UnixMilli(int64(n)), now), true
		case n*float64(unit) >= math.MaxInt64:
			return math.MaxInt64, true
		}
		return time.Duration(math.Round(n * float64(unit))), true
	}
	if wait, err := time.ParseDuration(value); err == nil {
		return wait, wait >= 0
	}
	date, err := http.ParseTime(value)
	if err != nil {
		date, err = time.Parse(time.RFC3339, value)
	}
	return until(date, now), err == nil
}

func until(t, now time.Time) time.Duration { return max(t.Sub(now), 0) }

// Count reads a whole, unsigned number of units, as timeout and pushback
// headers hold. One too large for a Duration becomes the longest there is.
func Count(value string, unit time.Duration) (time.Duration, bool) {
	value = strings.TrimSpace(value)
	if value == "" || strings.ContainsFunc(value, func(r rune) bool { return r < '0' || r > '9' }) {
		return 0, false
	}
	n, err := strconv.ParseUint(value, 10, 64)
	if errors.Is(err, strconv.ErrRange) || n > uint64(math.MaxInt64/unit) {
		return math.MaxInt64, true
	}
	return time.Duration(n) * unit, true
}
