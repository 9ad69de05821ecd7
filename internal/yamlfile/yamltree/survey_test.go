package yamltree

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"go.yaml.in/yaml/v3"
)

var rulesQuota = Quota{Lists: [][]string{{"in", "rules"}}}

// built counts the nodes under n, and the items of the lists at path.
func built(n *yaml.Node, path []string, onPath bool) (nodes, items int) {
	if onPath && len(path) == 0 && n.Kind == yaml.SequenceNode {
		items = len(n.Content)
	}
	for i, child := range n.Content {
		leads := onPath && len(path) > 0 && n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == path[0]
		below, listed := built(child, path[min(1, len(path)):], leads)
		nodes, items = nodes+1+below, items+listed
	}
	return nodes, items
}

// readerCounts reports false for a text that the reader refuses.
func readerCounts(data []byte) (nodes, items int, ok bool) {
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := stream.Decode(&document); err != nil {
			return nodes, items, errors.Is(err, io.EOF)
		}
		below, listed := built(document.Content[0], rulesQuota.Lists[0], true)
		nodes, items = nodes+1+below, items+listed
	}
}

func surveySamples(t testing.TB) []string {
	example, err := os.ReadFile("../../config/testdata/example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return []string{
		string(example),
		"in:\n  rules:\n  - a: 1\n    rules: [x, y]\n  - b\n  other:\n  - c\nrules: [d]",
		"---\r\n\"in\": &a\r\n  'rules': !!seq\r\n    - &b {a, b}\r\n    - *b\r\n...\r\n",
		`{"in":{"rules":[{"a":"\",[{"},{"b":[1,2,]}],"x":[3]}}`,
		"in: {rules: [a, # b, c\n  d: e, 'f'', g', &h i, *h, !t j]}",
		"in:\n  a: |\n    rules:\n    - x\n\n    - 'y\n  b: it's [1, 2,\n    - 3]\n  rules:\n  - >-\n   - z\n  - \"p\n  - q\"",
		"? a\n: - b\n? c\n&d e: f\n",
		"\xff\xfe[\x00a\x00,\x00b\x00]\x00",
	}
}

func TestSurveyCountsWhatTheReaderBuilds(t *testing.T) {
	for _, text := range surveySamples(t) {
		nodes, items, ok := readerCounts([]byte(text))
		// The root is counted only after ---.
		if s := surveyed([]byte(text), rulesQuota); !ok || s.nodes > nodes || s.nodes < nodes-1 || s.items != items {
			t.Errorf("%.80q: counted %d nodes and %d items; the reader (%v) has %d and %d", text, s.nodes, s.items, ok, nodes, items)
		}
	}
}

func FuzzSurveyNeverCountsTooMany(f *testing.F) {
	for _, text := range surveySamples(f)[1:] {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s := surveyed(data, rulesQuota)
		if nodes, items, ok := readerCounts(data); ok && (s.nodes > nodes || s.items > items) {
			t.Fatalf("%q: counted %d nodes and %d items; the reader has %d and %d", data, s.nodes, s.items, nodes, items)
		}
	})
}
