package config

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/spillway/spillway/internal/yamlfile/decode"
	"github.com/spillway/spillway/internal/yamlfile/yamltree"
)

// The bounds of a policy.
const (
	// MaxSize is the size, in bytes, of the largest document that Parse reads.
	MaxSize = yamltree.MaxBytes
	// MaxRules is the most rules in a policy, inbound and outbound together.
	MaxRules = 10_000
)

var policyFormat = decode.Format[Config]{
	Value:   readValue,
	Singles: singleValues,
	Empty:   "the policy is empty; write {} if you mean the defaults",
	Quota:   decode.Quota{Of: reflect.TypeFor[Rule](), Most: MaxRules, Refusal: tooManyRules},
}

// Parse reads and validates a policy in YAML or JSON. Its error is a
// *Error that lists every fault.
func Parse(data []byte) (Config, error) { return ParseFile("", data) }

// ParseFile is Parse, with a name for errors to give as the file. It does not
// open that file.
func ParseFile(name string, data []byte) (Config, error) {
	var faults decode.Faults
	cfg, whole := policyFormat.Read(data, &faults)
	if whole {
		cfg.origin = &policyText{file: name, data: bytes.Clone(data)}
		// Whether the engine has a store, a spool or a key is not known yet.
		cfg.findProblems(ampleEnvironment(), &faults)
	}
	if err := configError(name, &faults); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// policyText finds the lines of keys. A sound policy is seldom asked for any,
// so it keeps only the text, and reads that again on the first question.
type policyText struct {
	file  string
	data  []byte
	once  sync.Once
	lines decode.Lines
}

// keyLines returns none for a policy written in Go, whose t is nil.
func (t *policyText) keyLines() decode.Lines {
	if t == nil {
		return nil
	}
	t.once.Do(func() { t.lines = policyFormat.Lines(t.data) })
	return t.lines
}

// Locate returns the place of a key such as "inbound.rules[0].timeout" in the
// text that c was parsed from. For a key that is not written, it gives the line
// of the nearest key around it.
func (c Config) Locate(key string) Place {
	return Place{c.file(), c.origin.keyLines().Near(key), key}
}

func (c Config) file() string {
	if c.origin == nil {
		return ""
	}
	return c.origin.file
}
