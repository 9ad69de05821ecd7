package config

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/internal/yamlfile/notation"
)

// singleValues are the structs that a policy file writes as one piece of text.
var singleValues = []reflect.Type{
	reflect.TypeFor[Rate](), reflect.TypeFor[Delay](), reflect.TypeFor[time.Time](), reflect.TypeFor[netip.Prefix](),
}

// readValue sets to from the text that a policy file has for it.
func readValue(raw string, to reflect.Value, about keys.Key) (err error) {
	text := strings.TrimSpace(raw)
	if about.Off && notation.IsOff(text) {
		setOff(to)
		return nil
	}
	if about.Auto && strings.EqualFold(text, notation.Auto) {
		to.Set(reflect.ValueOf(Auto).Convert(to.Type()))
		return nil
	}
	switch p := to.Addr().Interface().(type) {
	case *string:
		*p = raw
		return nil
	case *bool:
		*p, err = notation.Switch(text)
		return err
	case *Toggle:
		on, err := notation.Switch(text)
		*p = Off
		if on {
			*p = On
		}
		return err
	case *classify.Status:
		err = p.UnmarshalText([]byte(text))
		if err == nil && *p == classify.OK && about.Name != "" {
			err = errors.New("OK is no fault; write an error status such as 503 or UNAVAILABLE")
		}
		return err
	case *Priority:
		*p, _ = ParsePriority(text)
		if *p == 0 {
			err = fmt.Errorf("%q is not a priority; write one of: critical, high, normal, low", text)
		}
	case *int:
		*p, err = notation.Count(text)
	case *time.Duration:
		*p, err = notation.Duration(text)
	case *Ratio:
		*(*float64)(p), err = notation.Ratio(text, about.Factor)
	case *Rate:
		p.Count, p.Per, err = notation.Rate(text)
	case *Delay:
		*p, err = readDelay(text)
	case *time.Time:
		*p, err = notation.Time(text)
	case *netip.Prefix:
		*p = Unix
		if !strings.EqualFold(text, notation.Unix) {
			*p, err = notation.Network(text)
		}
	case *Order:
		*p = readOrder(text)
	case *Key:
		kind, name, named := strings.Cut(text, ":")
		*p = Key(strings.ToLower(strings.TrimSpace(kind)))
		if named {
			*p += Key(":" + strings.TrimSpace(name))
		}
	case choice:
		to.SetString(strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(text)))
	}
	switch {
	case err != nil || !to.IsZero() || about.Name == "version":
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
		to.SetString(notation.Off)
	default:
		to.Set(reflect.ValueOf(Rate{Count: Off}))
	}
}

func readDelay(text string) (Delay, error) {
	if share, ok := notation.Percentile(text); ok {
		return Delay{Percentile: Ratio(share)}, nil
	}
	fixed, err := notation.Duration(text)
	if err != nil {
		return Delay{}, fmt.Errorf("%w, or a percentile such as p95", err)
	}
	return Delay{Fixed: fixed}, nil
}
