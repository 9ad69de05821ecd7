// Package yamltree reads one YAML or JSON document into a tree that is safe to
// walk: its aliases have no cycles, and expand to a bounded size.
package yamltree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The most that a document may hold once its aliases are expanded.
const (
	maxNodes = 2_000_000
	maxText  = 64 << 20
	maxDepth = 100
)

// Error is a fault in a document. Line is 0 if it has no one place.
type Error struct {
	Line    int
	Message string
}

// Read returns the root of the only document in data, or nil if there is none.
// It refuses a text that is too large or too dense before it builds a tree.
func Read(data []byte) (*yaml.Node, *Error) {
	if err := checkSize(data); err != nil {
		return nil, err
	}
	var root *yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(plainJSON(data)))
	for {
		var document yaml.Node
		switch err := stream.Decode(&document); {
		case errors.Is(err, io.EOF):
			if root == nil {
				return nil, nil
			}
			if _, err := (sizes{}).of(root, 0); err != nil {
				return nil, err
			}
			return root, nil
		case err != nil:
			return nil, syntaxError(err, data)
		case IsNull(document.Content[0]):
		case root != nil:
			return nil, &Error{document.Line, "a second document begins here; a file holds only one"}
		default:
			root = document.Content[0]
		}
	}
}

var jsonEscape = regexp.MustCompile(`\\(u[dD][89abAB]..\\u....|.)`)

// plainJSON rewrites the escapes that JSON has and the YAML reader lacks: a
// slash, and a surrogate pair.
func plainJSON(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(data, func(escape []byte) []byte {
		var text string
		if len(escape) == 2 && escape[1] != '/' || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &text) != nil {
			return escape
		}
		return []byte(strings.Trim(strconv.QuoteToASCII(text), `"`))
	})
}

var (
	readerMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	strangeSpace  = regexp.MustCompile(`(?m)^[ \t-]*(\w+:)?[^ \PZ]`)
	slashComment  = regexp.MustCompile(`(?m)^[ \t]*/[/*]`)
)

// syntaxError adds to the reader's message what most often causes it.
func syntaxError(err error, data []byte) *Error {
	parts := readerMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message, advice := parts[2], ""
	switch {
	case strings.Contains(message, "UTF-8"):
		advice = "save the file as UTF-8"
		for text := range bytes.Lines(data) {
			line++
			if !utf8.Valid(text) {
				break
			}
		}
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		advice = "remove the ``` lines around it"
	case strangeSpace.Match(data):
		line = 1 + bytes.Count(data[:strangeSpace.FindIndex(data)[0]], []byte("\n"))
		advice = "this line has a no-break or other unusual space; type a plain one"
	case slashComment.Match(data):
		line = 1 + bytes.Count(data[:slashComment.FindIndex(data)[0]], []byte("\n"))
		advice = "a comment begins with #"
	case strings.Contains(message, "cannot start any token"), strings.Contains(message, "tab character"):
		advice = "indent with spaces, not tabs, and put quotes around a value that begins with @, % or `"
	case strings.Contains(message, "expected ',' or"):
		advice = `close each bracket, and inside brackets put quotes around a value that holds { or [, as in ["GET /a/{id}"]`
	case strings.Contains(message, "mapping values are not allowed"):
		advice = `check the indentation, and put quotes around a value that holds ": "`
	case strings.Contains(message, "expected key"), strings.Contains(message, "expected '-'"):
		advice = "check the indentation from here on"
	}
	if advice != "" {
		message += "; " + advice
	}
	return &Error{line, "not valid YAML or JSON: " + message}
}

type size struct{ nodes, text, depth int }

// sizes remembers each anchor's expanded size, so that measuring takes one
// pass however often it is used. The zero size marks one being measured.
type sizes map[*yaml.Node]size

func (known sizes) of(n *yaml.Node, depth int) (size, *Error) {
	if n.Kind == yaml.AliasNode {
		if known[n.Alias] == (size{}) {
			return size{}, &Error{n.Line, fmt.Sprintf("the alias *%s is inside its own anchor, or names one in another document", n.Value)}
		}
		return known[n.Alias], nil
	}
	total := size{nodes: 1, text: len(n.Value)}
	for _, child := range n.Content {
		s, err := known.of(child, depth+1)
		if err != nil {
			return size{}, err
		}
		total = size{total.nodes + s.nodes, total.text + s.text, max(total.depth, s.depth+1)}
		if total.nodes > maxNodes || total.text > maxText {
			return size{}, &Error{child.Line, "with any aliases expanded, the document has over 2,000,000 keys and values, or over 64 MiB of text"}
		}
		if depth+total.depth > maxDepth {
			return size{}, &Error{child.Line, fmt.Sprintf("the document is nested over %d deep", maxDepth)}
		}
	}
	if n.Anchor != "" {
		known[n] = total
	}
	return total, nil
}

// Follow returns what an alias stands for, and any other node as it is.
func Follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether n is null, ~ or nothing at all.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// Pair is one entry of a mapping.
type Pair struct {
	Key   string
	Line  int
	Value *yaml.Node // never an alias
}

// Pairs returns a mapping's own entries, then those that it merges with <<
// and does not override. It reports repeated keys and bad merges to fault.
func Pairs(mapping *yaml.Node, fault func(key string, err Error)) []Pair {
	pairs := make([]Pair, 0, len(mapping.Content)/2)
	lines := map[string]int{}
	var merged []*yaml.Node
	for i := 0; i < len(mapping.Content); i += 2 {
		key, line, value := Follow(mapping.Content[i]), mapping.Content[i].Line, Follow(mapping.Content[i+1])
		switch {
		case key.Kind != yaml.ScalarNode:
			fault("", Error{line, "a key must be plain text"})
			continue
		case lines[key.Value] != 0:
			fault(key.Value, Error{line, fmt.Sprintf("is already set on line %d; keep one", lines[key.Value])})
			continue
		case key.Tag != "!!merge":
			pairs = append(pairs, Pair{key.Value, line, value})
		case value.Kind == yaml.SequenceNode:
			merged = value.Content
		default:
			merged = []*yaml.Node{value}
		}
		lines[key.Value] = line
	}
	for _, source := range merged {
		source = Follow(source)
		if source.Kind != yaml.MappingNode {
			fault("<<", Error{lines["<<"], "can merge only mappings, as in <<: *name"})
			continue
		}
		for _, pair := range Pairs(source, fault) {
			if lines[pair.Key] == 0 {
				lines[pair.Key] = pair.Line
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs
}
