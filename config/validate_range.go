package config

import (
	"cmp"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/yamlfile/decode"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/internal/yamlfile/notation"
)

// largestFactor keeps products of a policy's numbers from overflowing.
const largestFactor = 1000

// ranges checks each value on its own, and that its key suits its direction.
func (v *policyValidator) ranges() {
	v.walk("", reflect.ValueOf(v.cfg).Elem(), keys.Key{}, "")
}

func (v *policyValidator) walk(key string, value reflect.Value, about keys.Key, direction string) {
	if key == string(Inbound) || key == string(Outbound) {
		direction = key
	}
	switch {
	case about.Only != "" && about.Only != direction:
		v.refuse(key, "applies only to %s calls; remove it, or move it under %[1]s", about.Only)
	case policyFormat.IsSingle(value.Type()):
		v.inRange(key, value, about)
	case value.Kind() == reflect.Pointer:
		v.walk(key, value.Elem(), about, direction)
	case about.Filled && value.Len() == 0:
		v.refuse(key, decode.EmptyList)
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			v.walk(keys.Item(key, i), value.Index(i), keys.Key{}, direction)
		}
	case value.Kind() == reflect.Map:
		names := value.MapKeys()
		slices.SortFunc(names, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
		for _, name := range names {
			v.walk(keys.Child(key, name.String()), value.MapIndex(name), keys.Key{}, direction)
		}
	default:
		for _, k := range v.known.Of(value.Type()) {
			if field := value.Field(k.Index); !field.IsZero() {
				v.walk(keys.Child(key, k.Name), field, k, direction)
			}
		}
	}
}

func (v *policyValidator) inRange(key string, value reflect.Value, about keys.Key) {
	is := func(word int64) bool {
		return value.CanInt() && value.Int() == word || value.CanFloat() && value.Float() == float64(word)
	}
	if about.Off && is(Off) || about.Auto && is(Auto) {
		return
	}
	switch x := value.Interface().(type) {
	case Toggle:
		if x != On && x != Off {
			v.refuse(key, "%d is neither policy.On nor policy.Off", x)
		}
	case Priority:
		if x.String() == "" {
			v.refuse(key, "%d is not a priority; write policy.Critical, High, Normal or Low", x)
		}
	case int:
		if x < 0 || x > math.MaxInt32 {
			v.refuse(key, "must be from 1 to %d, not %d", math.MaxInt32, x)
		}
	case time.Duration:
		v.duration(key, x)
	case Ratio:
		most := Ratio(1)
		if about.Factor {
			most = largestFactor
		}
		if !(x > 0 && x <= most) {
			v.refuse(key, "must be above 0%% and at most %v, not %v", most, x)
		}
	case Rate:
		switch {
		case x.Count == Off && about.Off:
		case x.Count == 0:
			v.refuse(key, "must be above zero; to refuse every call, give the rule a switch that is off")
		case !(x.Count >= 0.001 && x.Count <= 1e12):
			v.refuse(key, "its count must be from 0.001 to 1e12, not %v", x.Count)
		case x.Per < time.Millisecond || x.Per > notation.Longest:
			v.refuse(key, "its period must be from 1ms to 366d, not %v", x.Per)
		}
	case Delay:
		switch {
		case x.Percentile == 0:
			v.duration(key, x.Fixed)
		case x.Fixed != 0:
			v.refuse(key, "set Fixed or Percentile, not both")
		case !(x.Percentile >= 0.01 && x.Percentile < 1):
			v.refuse(key, "must be from p1 to below p100, as in p95 or p99.9, not %v", x)
		}
	case netip.Prefix:
		if !x.IsValid() || x.Addr().Is4In6() {
			v.refuse(key, "write a network such as 10.0.0.0/8 or fd00::/8, with IPv4 in its own form")
		}
	case classify.Status:
		if !x.IsHTTP() && !x.IsGRPC() {
			v.refuse(key, "%v is not a status; write an HTTP status such as 404 or a gRPC code such as NOT_FOUND", x)
		}
	case choice:
		if word := value.String(); !slices.Contains(x.choices(), word) {
			v.refuse(key, "%q is not a choice here; %s", word, decode.Advise(word, x.choices()))
		}
	}
}

func (v *policyValidator) duration(key string, d time.Duration) {
	switch {
	case d == Off:
		v.refuse(key, "cannot be turned off; write a duration such as 2s")
	case d < 0:
		v.refuse(key, "must be above zero, not %v", d)
	case d < time.Microsecond:
		v.refuse(key, "%v looks like a number with no unit; write one such as 250ms, or 250*time.Millisecond in Go", d)
	case d > notation.Longest:
		v.refuse(key, notation.TooLong, d)
	}
}
