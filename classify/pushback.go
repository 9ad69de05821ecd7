package classify

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// RetryAfter reads a Retry-After header: whole seconds, or a date in any of
// HTTP's three forms. It reports false for nonsense. An enormous value becomes
// the longest Duration, and a date in the past becomes zero.
func RetryAfter(value string, now time.Time) (time.Duration, bool) {
	if wait, ok := Count(value, time.Second); ok {
		return wait, true
	}
	date, err := http.ParseTime(strings.TrimSpace(value))
	if err != nil {
		return 0, false
	}
	return max(date.Sub(now), 0), true
}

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
