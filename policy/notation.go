package policy

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/keys"
)

// isSingleValue reports whether a policy file writes t as one piece of text.
func isSingleValue(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Slice, reflect.Map, reflect.Pointer:
		return false
	case reflect.Struct:
		return t == reflect.TypeFor[Rate]() || t == reflect.TypeFor[Delay]() ||
			t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[netip.Prefix]()
	}
	return true
}

// readValue sets to from the text that a policy file has for it.
func readValue(raw string, to reflect.Value, about keys.Key) (err error) {
	text := strings.TrimSpace(raw)
	if about.Off && isOffWord(text) {
		setOff(to)
		return nil
	}
	switch p := to.Addr().Interface().(type) {
	case *string:
		*p = raw
		return nil
	case *bool:
		*p, err = readSwitch(text)
		return err
	case *Toggle:
		on, err := readSwitch(text)
		if *p = Off; on {
			*p = On
		}
		return err
	case *classify.Status:
		if err = p.UnmarshalText([]byte(text)); err == nil && *p == classify.OK && about.Name != "" {
			err = errors.New("OK is no fault; write an error status such as 503 or UNAVAILABLE")
		}
		return err
	case *Priority:
		if *p, _ = ParsePriority(text); *p == 0 {
			err = fmt.Errorf("%q is not a priority; write one of: critical, high, normal, low", text)
		}
	case *int:
		*p, err = readCount(text)
	case *time.Duration:
		*p, err = readDuration(text)
	case *Ratio:
		*p, err = readRatio(text, about.Factor)
	case *Rate:
		*p, err = readRate(text)
	case *Delay:
		*p, err = readDelay(text)
	case *time.Time:
		*p, err = readTime(text)
	case *netip.Prefix:
		*p, err = readNetwork(text)
	case *Key:
		kind, name, named := strings.Cut(text, ":")
		if *p = Key(strings.ToLower(strings.TrimSpace(kind))); named {
			*p += Key(":" + strings.TrimSpace(name))
		}
	case choice:
		to.SetString(strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(text)))
	}
	switch {
	case err != nil || !to.IsZero():
		return err
	case about.ZeroIsOff:
		setOff(to)
		return nil
	case to.Kind() == reflect.String:
		return errors.New("has no value; give it one, or remove the key")
	case about.Name == "budget":
		return errors.New("must be above zero; write `retry: off` for no retries, or `budget: off` for no bound")
	case about.Off:
		return errors.New("must be above zero; write off to turn it off")
	}
	return errors.New("must be above zero; remove the key to take the default")
}

func setOff(to reflect.Value) {
	switch {
	case to.CanInt():
		to.SetInt(Off)
	case to.CanFloat():
		to.SetFloat(Off)
	case to.Kind() == reflect.String:
		to.SetString(offWord)
	default:
		to.Set(reflect.ValueOf(Rate{Count: Off}))
	}
}

func readToggle(text string) (on, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "on", "true", "yes":
		return true, true
	case offWord, "false", "no":
		return false, true
	}
	return false, false
}

func isOffWord(text string) bool {
	on, ok := readToggle(text)
	return ok && !on
}

func readSwitch(text string) (bool, error) {
	on, ok := readToggle(text)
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

func readNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return n, err == nil && plainNumber.MatchString(text)
}

// unreadable names the cause when it is a common one.
func unreadable(text, kind, examples string) error {
	switch {
	case isOffWord(text):
		return fmt.Errorf("cannot be turned off; write %s such as %s", kind, examples)
	case numberComma.MatchString(text):
		return fmt.Errorf("the comma in %q could mark decimals or thousands; write a point for decimals, and nothing or _ between thousands", text)
	case strings.HasPrefix(text, "-"), strings.HasPrefix(text, "+"):
		return fmt.Errorf("%q has a sign; write %s such as %s", text, kind, examples)
	}
	return fmt.Errorf("%q is not %s; write one such as %s", text, kind, examples)
}

func readCount(text string) (int, error) {
	n, ok := readNumber(text)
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

func readRatio(text string, factor bool) (Ratio, error) {
	digits, percent := strings.CutSuffix(text, "%")
	n, ok := readNumber(strings.TrimSpace(digits))
	switch {
	case !ok && factor:
		return 0, unreadable(text, "a factor", "150% or 1.5, which both add half")
	case !ok:
		return 0, unreadable(text, "a ratio", "30% or 0.3")
	case percent:
		return hundredths(n), nil
	case n > 10 || n > 1 && !factor:
		return 0, fmt.Errorf("%s without a %% sign means %v; write %s%% if you mean that", text, Ratio(n), text)
	}
	return Ratio(n), nil
}

// hundredths moves the decimal point, so that 99.9% is the very number 0.999.
// Dividing would round a second time.
func hundredths(n float64) Ratio {
	moved, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'f', -1, 64)+"e-2", 64)
	return Ratio(moved)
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

func readDuration(text string) (time.Duration, error) {
	if n, ok := readNumber(text); ok && n == 0 {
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
	if total > float64(longestDuration) {
		return 0, fmt.Errorf(tooLong, text)
	}
	return time.Duration(math.Round(total)), nil
}

func readRate(text string) (Rate, error) {
	if _, ok := readNumber(text); ok {
		return Rate{}, fmt.Errorf("%s has no period; write %[1]s/s or %[1]s/m", text)
	}
	if parts := rateSyntax.FindStringSubmatch(text); parts != nil {
		if thousandsPoint.MatchString(parts[1]) {
			return Rate{}, fmt.Errorf(ambiguousPoint, text)
		}
		count, ok := readNumber(parts[1])
		period := parts[2] + strings.ToLower(parts[3])
		per := timeUnit(period)
		if per == 0 {
			per, _ = readDuration(period)
		}
		if ok && per > 0 {
			return Rate{count, per}, nil
		}
	}
	return Rate{}, unreadable(text, "a rate", "100/s, 6000/m or 5/10s")
}

func readDelay(text string) (Delay, error) {
	if digits, ok := strings.CutPrefix(strings.ToLower(text), "p"); ok {
		if n, ok := readNumber(digits); ok {
			return Delay{Percentile: hundredths(n)}, nil
		}
	}
	fixed, err := readDuration(text)
	if err != nil {
		return Delay{}, fmt.Errorf("%w, or a percentile such as p95", err)
	}
	return Delay{Fixed: fixed}, nil
}

// readTime insists on a zone: instances in two zones must agree on the moment.
func readTime(text string) (time.Time, error) {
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

func readNetwork(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%q is not a network; write one such as 10.0.0.0/8, or a single address", text)
	}
	return network, nil
}
