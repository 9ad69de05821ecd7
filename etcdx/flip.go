package etcdx

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

var (
	// lineBreak is what the YAML parser counts as one.
	lineBreak = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
	// switchValue finds a word or an alias, past any anchor, tag and quote.
	switchValue = regexp.MustCompile(`^(?:[&!]\S*\s+)*["']?(\*?[\w-]+)`)
)

// flip returns a policy's text with one switch set. It replaces one word, since
// encoding the parsed tree again would move comments and lose the layout.
func flip(label string, text []byte, name string, on bool) ([]byte, error) {
	want, err := policy.ParseFile(label, text)
	if err != nil {
		return nil, fmt.Errorf("%w:\n%w", ErrInvalid, err)
	}
	was, found := want.Switches[name]
	if len(want.Switches) == 0 {
		return nil, fmt.Errorf("%w: %s has no switches; add %q under `switches:`, and push that", ErrNotFound, label, name)
	}
	if !found {
		return nil, fmt.Errorf("%w: %s has no switch %q; it has %q", ErrNotFound, label, name, slices.Sorted(maps.Keys(want.Switches)))
	}
	if was == on {
		return text, nil
	}
	want.Switches[name] = on

	if start, end, ok := locate(text, name); ok {
		edited := slices.Concat(text[:start], []byte(spell(on, string(text[start:end]))), text[end:])
		if got, err := policy.ParseFile(label, edited); err == nil && sameSettings(got, want) {
			return edited, nil
		}
	}
	return nil, fmt.Errorf("%w: %s writes the switch %q in a way that cannot be changed alone, such as an anchor that other keys use; write a plain on or off in UTF-8, and push that",
		ErrInvalid, label, name)
}

// sameSettings compares exported fields only: a Config also remembers its text.
func sameSettings(a, b policy.Config) bool {
	first, errFirst := json.Marshal(a)
	second, errSecond := json.Marshal(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

// locate returns where the value of a switch is written.
func locate(text []byte, name string) (start, end int, ok bool) {
	var file struct {
		Switches map[string]yaml.Node `yaml:"switches"`
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return 0, 0, false
	}
	node := file.Switches[name]
	rest := bytes.TrimPrefix(text, []byte("\ufeff"))
	for range node.Line - 1 {
		found := lineBreak.FindIndex(rest)
		if found == nil {
			return 0, 0, false
		}
		rest = rest[found[1]:]
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRune(rest)
		rest = rest[size:]
	}
	found := switchValue.FindSubmatchIndex(rest)
	if found == nil {
		return 0, 0, false
	}
	at := len(text) - len(rest)
	return at + found[2], at + found[3], true
}

// spell writes a value in the manner of the old one, so that JSON stays JSON.
func spell(on bool, old string) string {
	switch {
	case strings.EqualFold(old, strconv.FormatBool(!on)):
		return strconv.FormatBool(on)
	case on:
		return "on"
	default:
		return "off"
	}
}
