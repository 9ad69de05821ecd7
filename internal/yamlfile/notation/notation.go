// Package notation reads single values as people write them in a policy or a
// drill file. Each error says what would be right.
package notation

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// Off is the word that turns a setting off.
	Off = "off"
	// Auto is the word that leaves a setting to the library.
	Auto = "auto"
	// Longest keeps sums and products of durations from overflowing.
	Longest = 366 * 24 * time.Hour
	// TooLong is the format of the refusal of a longer one.
	TooLong = "%v is too long; the most is 366d"
)

// Toggle reads on or off, in any of their spellings.
func Toggle(text string) (on, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "on", "true", "yes":
		return true, true
	case Off, "false", "no":
		return false, true
	}
	return false, false
}

// IsOff reports whether text is a spelling of off.
func IsOff(text string) bool {
	on, ok := Toggle(text)
	return ok && !on
}

// Switch is Toggle, with an error that says what to write.
func Switch(text string) (bool, error) {
	on, ok := Toggle(text)
	if !ok {
		return false, fmt.Errorf("%q is neither on nor off; write on, off, true or false", text)
	}
	return on, nil
}

// numberSyntax has no sign, so that no written number can pass for Off, and
// +50% cannot be taken for half.
const numberSyntax = `(?:\d+(?:_\d+)*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?`

var (
	plainNumber    = regexp.MustCompile(`^` + numberSyntax + `$`)
	numberComma    = regexp.MustCompile(`\d,\d`)
	thousandsPoint = regexp.MustCompile(`^[1-9]\d{0,2}\.\d\d0$`)
	durationPart   = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\pZ*(\pL+)\pZ*`)
	rateSyntax     = regexp.MustCompile(`^(` + numberSyntax + `)\pZ*(?i:(?:r|reqs?|requests?|calls?)?\pZ*(?:/|per\b)\pZ*(.+)|[rq]p([smh]))$`)
)

const ambiguousPoint = "the point in %q could mark decimals or thousands; leave out the point, or the zeros at the end"

// Number reads a number that has no sign.
func Number(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return n, err == nil && plainNumber.MatchString(text)
}

// unreadable names the cause when it is a common one.
func unreadable(text, kind, examples string) error {
	switch {
	case IsOff(text):
		return fmt.Errorf("cannot be turned off; write %s such as %s", kind, examples)
	case numberComma.MatchString(text):
		return fmt.Errorf("the comma in %q could mark decimals or thousands; write a point for decimals, and nothing or _ between thousands", text)
	case strings.HasPrefix(text, "-"), strings.HasPrefix(text, "+"):
		return fmt.Errorf("%q has a sign; write %s such as %s", text, kind, examples)
	}
	return fmt.Errorf("%q is not %s; write one such as %s", text, kind, examples)
}

// Count reads a whole number.
func Count(text string) (int, error) {
	n, ok := Number(text)
	switch {
	case thousandsPoint.MatchString(text):
		return 0, fmt.Errorf(ambiguousPoint, text)
	case !ok || n != math.Trunc(n):
		return 0, unreadable(text, "a whole number", "10")
	case n > math.MaxInt32:
		return 0, fmt.Errorf("%s is too large; the most is %d", text, math.MaxInt32)
	}
	return int(n), nil
}

// Ratio reads 30% or 0.3. A factor may be above 1.
func Ratio(text string, factor bool) (float64, error) {
	digits, percent := strings.CutSuffix(text, "%")
	n, ok := Number(strings.TrimSpace(digits))
	switch {
	case !ok && factor:
		return 0, unreadable(text, "a factor", "150% or 1.5, which both add half")
	case !ok:
		return 0, unreadable(text, "a ratio", "30% or 0.3")
	case percent:
		return hundredths(n), nil
	case n > 10 || n > 1 && !factor:
		return 0, fmt.Errorf("%s without a %% sign means %.12g%%; write %s%% if you mean that", text, 100*n, text)
	}
	return n, nil
}

// hundredths moves the decimal point, so that 99.9% is the very number 0.999.
// Dividing would round a second time.
func hundredths(n float64) float64 {
	moved, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'f', -1, 64)+"e-2", 64)
	return moved
}

// Percentile reads p95 as 0.95.
func Percentile(text string) (float64, bool) {
	digits, marked := strings.CutPrefix(strings.ToLower(text), "p")
	n, ok := Number(digits)
	return hundredths(n), marked && ok
}

// timeUnit returns 0 for a word that is no unit. A capital M might be months.
func timeUnit(word string) time.Duration {
	if word == "M" {
		return 0
	}
	switch strings.ToLower(word) {
	case "ns":
		return time.Nanosecond
	case "us", "µs", "μs":
		return time.Microsecond
	case "ms", "msec", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	}
	return 0
}

// Duration reads 250ms, 2 s or 1h30m.
func Duration(text string) (time.Duration, error) {
	if n, ok := Number(text); ok && n == 0 {
		return 0, nil
	} else if ok {
		return 0, fmt.Errorf("%s has no unit; write %[1]sms or %[1]ss", text)
	}
	total := 0.0
	for rest, first := text, true; first || rest != ""; first = false {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil || timeUnit(part[2]) == 0 {
			return 0, unreadable(text, "a duration", "250ms, 2s, 5m or 1h30m")
		}
		n, _ := strconv.ParseFloat(part[1], 64) // too large a number is +Inf
		total += n * float64(timeUnit(part[2]))
		rest = rest[len(part[0]):]
	}
	if total > float64(Longest) {
		return 0, fmt.Errorf(TooLong, text)
	}
	return time.Duration(math.Round(total)), nil
}

// Rate reads 100/s, 6000 per minute or 5/10s.
func Rate(text string) (count float64, per time.Duration, err error) {
	if _, ok := Number(text); ok {
		return 0, 0, fmt.Errorf("%s has no period; write %[1]s/s or %[1]s/m", text)
	}
	if parts := rateSyntax.FindStringSubmatch(text); parts != nil {
		if thousandsPoint.MatchString(parts[1]) {
			return 0, 0, fmt.Errorf(ambiguousPoint, text)
		}
		count, ok := Number(parts[1])
		period := parts[2] + strings.ToLower(parts[3])
		per := timeUnit(period)
		if per == 0 {
			per, _ = Duration(period)
		}
		if ok && per > 0 {
			return count, per, nil
		}
	}
	return 0, 0, unreadable(text, "a rate", "100/s, 6000/m or 5/10s")
}

// Time insists on a zone: instances in two zones must agree on the moment.
func Time(text string) (time.Time, error) {
	stamp := strings.TrimSuffix(strings.ToUpper(text), "UTC")
	if len(stamp) != len(text) {
		stamp += "Z"
	}
	stamp = strings.ReplaceAll(strings.Replace(stamp, " ", "T", 1), " ", "")
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if t, err := time.ParseInLocation(layout+zone, stamp, time.UTC); err == nil {
				return t, nil
			}
		}
		if t, err := time.Parse(layout, stamp); err == nil {
			return time.Time{}, fmt.Errorf("%q has no time zone; write %s for UTC, or end it with an offset such as +08:00", text, t.Format(time.RFC3339))
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write one such as 2030-03-01T10:00:00Z", text)
}

// Unix is written in place of a network, for the peers of a unix socket.
const Unix = "unix"

// Network reads a prefix, or a single address.
func Network(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%q is not a network; write one such as 10.0.0.0/8, or a single address", text)
	}
	return network, nil
}
