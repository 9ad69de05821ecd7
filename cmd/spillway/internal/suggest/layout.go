package suggest

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
	"go.yaml.in/yaml/v3"
)

// plainLines drops what Windows adds to a text.
var plainLines = strings.NewReplacer("\r\n", "\n", "\ufeff", "")

// style is how a file is indented.
type style struct {
	indent int
	// compact puts a list's dashes under its key.
	compact bool
}

func (s style) encode(doc *yaml.Node) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(s.indent)
	if s.compact {
		encoder.CompactSeqIndent()
	}
	err := encoder.Encode(doc)
	return text.String(), err
}

// closestStyle is the one that writes most of text's lines as they are.
func closestStyle(doc *yaml.Node, text string) style {
	_, own := linesOf(text)
	slices.Sort(own)
	kept := func(s style) (n int) {
		encoded, _ := s.encode(doc) // With an error it keeps no line.
		_, gists := linesOf(encoded)
		for _, gist := range gists {
			if _, found := slices.BinarySearch(own, gist); found {
				n++
			}
		}
		return n
	}
	return slices.MaxFunc([]style{{2, false}, {2, true}, {4, false}, {4, true}}, func(a, b style) int { return cmp.Compare(kept(a), kept(b)) })
}

// linesOf gives each line with the blank ones before it, and its gist, which
// leaves out the spacing that an encoder would not keep.
func linesOf(text string) (lines, gists []string) {
	blanks := ""
	for line := range strings.Lines(text) {
		plain := plainLines.Replace(line)
		words := strings.Join(strings.Fields(plain), "")
		if words == "" || words == "---" {
			blanks += line
			continue
		}
		indent := len(plain) - len(strings.TrimLeft(plain, " "))
		lines, gists = append(lines, blanks+strings.TrimSuffix(line, "\n")+"\n"), append(gists, plain[:indent]+words)
		blanks = ""
	}
	return lines, gists
}

// keepLayout puts back the file's own spelling of the lines that have not
// changed, so that a diff shows only the changes.
func (f *file) keepLayout(encoded string) string {
	if strings.Contains(f.text, "\r\n") {
		encoded = strings.ReplaceAll(encoded, "\n", "\r\n")
	}
	old, oldGists := linesOf(f.text)
	next, nextGists := linesOf(encoded)
	var lines []string
	done := 0
	for _, d := range lcs.DiffLines(oldGists, nextGists) {
		lines = append(append(lines, old[done:d.Start]...), next[d.ReplStart:d.ReplEnd]...)
		done = d.End
	}
	merged := strings.Join(append(lines, old[done:]...), "")
	// Spacing can have a meaning, within a text of several lines.
	var want, got any
	if yaml.Unmarshal([]byte(encoded), &want) != nil || yaml.Unmarshal([]byte(merged), &got) != nil || !reflect.DeepEqual(want, got) {
		return encoded
	}
	return merged
}
