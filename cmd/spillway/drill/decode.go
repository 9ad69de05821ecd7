package drill

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/yamlfile/decode"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/internal/yamlfile/notation"
	"github.com/spillway/spillway/policy"
)

var planFormat = decode.Format[Plan]{Value: readValue, Empty: "the drill file is empty"}

// readValue reads values as a policy file has them.
func readValue(raw string, to reflect.Value, _ keys.Key) (err error) {
	text := strings.TrimSpace(raw)
	switch p := to.Addr().Interface().(type) {
	case *string:
		*p = raw
		return nil
	case *bool:
		*p, err = notation.Switch(text)
		if err == nil && !*p {
			err = errors.New("only true is checked; remove the key to leave it unchecked")
		}
		return err
	case *int:
		*p, err = notation.Count(text)
	case *float64:
		var ok bool
		*p, ok = notation.Number(text)
		if !ok {
			err = fmt.Errorf("%q is not a number; write one such as 10", text)
		}
	case *time.Duration:
		*p, err = notation.Duration(text)
	case *Ratio:
		*(*float64)(p), err = notation.Ratio(text, false)
	case *Rate:
		count, per, err := notation.Rate(text)
		if err != nil {
			return err
		}
		*p = Rate(count / per.Seconds())
	}
	if err == nil && to.IsZero() {
		return errors.New("must be above zero")
	}
	return err
}

// problems gathers what is wrong with a plan.
type problems struct {
	decode.Faults
	lines decode.Lines
}

// require notes a problem at key unless ok holds.
func (ps *problems) require(ok bool, key, format string, args ...any) {
	if !ok {
		ps.Add(decode.Fault{Line: ps.lines.Near(key), Key: key, Message: fmt.Sprintf(format, args...)})
	}
}

// err lists the problems in the form that a policy's have.
func (ps *problems) err(file string) error {
	var errs []error
	for _, f := range ps.ByLine() {
		errs = append(errs, errors.New(policy.Problem{File: file, Line: f.Line, Key: f.Key, Message: f.Message}.String()))
	}
	return errors.Join(errs...)
}
