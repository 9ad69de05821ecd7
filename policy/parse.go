package policy

import (
	"bytes"
	"sync"

	"github.com/spillway/spillway/internal/keys"
)

// The bounds of a policy.
const (
	// MaxSize is the size, in bytes, of the largest document that Parse reads.
	MaxSize = 4 << 20
	// MaxRules is the most rules in a policy, inbound and outbound together.
	MaxRules = 10_000
)

// Parse reads and validates a policy in YAML or JSON. Its error is a
// *ConfigError that lists every fault.
func Parse(data []byte) (Config, error) { return ParseFile("", data) }

// ParseFile is Parse, with a name for errors to give as the file. It does not
// open that file.
func ParseFile(name string, data []byte) (Config, error) {
	first := newPolicyDecoder(name)
	cfg, whole := first.document(data)
	if whole {
		cfg.origin = &policyText{file: name, data: bytes.Clone(data)}
		// Whether the engine has a store, a spool or a key is not known yet.
		cfg.findProblems(ampleEnvironment(), &first.problems)
	}
	if err := first.problems.err(); err != nil {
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
	lines map[string]int
}

// line returns 0 for a key that is not written.
func (t *policyText) line(key string) int {
	if t == nil {
		return 0
	}
	t.once.Do(func() {
		again := newPolicyDecoder(t.file)
		again.lines = map[string]int{}
		again.document(t.data)
		t.lines = again.lines
	})
	return t.lines[key]
}

// Locate returns the place of a key such as "inbound.rules[0].timeout" in the
// text that c was parsed from. For a key that is not written, it gives the line
// of the nearest key around it.
func (c Config) Locate(key string) Place {
	place := Place{Key: key}
	if c.origin != nil {
		place.File = c.origin.file
		for ; key != "" && place.Line == 0; key = keys.Parent(key) {
			place.Line = c.origin.line(key)
		}
	}
	return place
}
