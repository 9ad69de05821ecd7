package suggest

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

// notSet begins a note. Those of an earlier run are replaced.
const notSet = "# Not set: "

var oldNotes = regexp.MustCompile(`(?m)^ *` + notSet + `.*\n`)

// file is a policy file that can be written again with changes, and with its comments.
type file struct {
	text   string
	config policy.Config
	style  style
	// places has each rule's index in its section.
	places map[ruleID]int
}

func newFile(text []byte) (*file, error) {
	cfg, err := policy.Parse(text)
	if err != nil {
		return nil, err
	}
	f := &file{text: string(text), config: cfg, places: map[ruleID]int{}}
	resolved := cfg.Resolved()
	for direction, section := range map[policy.Direction]policy.Section{policy.Inbound: resolved.Inbound, policy.Outbound: resolved.Outbound} {
		for i, rule := range section.Rules {
			f.places[ruleID{direction: direction, name: rule.Name}] = i
		}
	}
	doc, err := f.parse()
	f.style = closestStyle(doc, f.text)
	return f, err
}

func (f *file) parse() (*yaml.Node, error) {
	doc := new(yaml.Node)
	err := yaml.Unmarshal([]byte(oldNotes.ReplaceAllString(plainLines.Replace(f.text), "")), doc)
	untagMerges(doc)
	return doc, err
}

// untagMerges keeps `<<` from being written as `!!merge <<`.
func untagMerges(node *yaml.Node) {
	if node.Tag == "!!merge" {
		node.Tag = ""
	}
	for _, child := range node.Content {
		untagMerges(child)
	}
}

// write makes the changes, and adds the notes of the rules in noted.
func (f *file) write(changes []change, noted []*advice) (string, error) {
	doc, err := f.parse()
	if err != nil {
		return "", err
	}
	added := map[*advice]*yaml.Node{}
	for _, c := range changes {
		if c.setting == nil {
			rules, err := rulesIn(doc, c.rule.direction)
			if err != nil {
				return "", err
			}
			added[c.rule] = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{word(string(c.rule.protocol)), word(c.rule.pattern)}}
			rules.Content = append(rules.Content, added[c.rule])
			continue
		}
		rule, err := f.ruleIn(doc, c.rule, added)
		if err != nil {
			return "", err
		}
		if c.setting.shadow {
			set(rule, setting{key: "mode", value: "shadow", why: "only reports what it would refuse; remove this to enforce"})
		}
		set(rule, *c.setting)
	}
	for _, a := range noted {
		if len(a.notes) == 0 {
			continue
		}
		if rule, err := f.ruleIn(doc, a, added); err == nil {
			annotate(rule, a.notes)
		}
	}
	return f.style.encode(doc)
}

func (f *file) ruleIn(doc *yaml.Node, a *advice, added map[*advice]*yaml.Node) (*yaml.Node, error) {
	rule := added[a]
	if !a.isNew() {
		rules, err := rulesIn(doc, a.direction)
		if err != nil {
			return nil, err
		}
		rule = rules.Content[f.places[a.ruleID]]
	}
	// A change to a rule with an anchor would reach the rules that merge it.
	if rule == nil || rule.Kind != yaml.MappingNode || rule.Anchor != "" {
		return nil, fmt.Errorf("the rule %q is shared", a.name)
	}
	return rule, nil
}

func rulesIn(doc *yaml.Node, direction policy.Direction) (*yaml.Node, error) {
	section, err := child(doc.Content[0], string(direction), yaml.MappingNode)
	if err != nil {
		return nil, err
	}
	return child(section, "rules", yaml.SequenceNode)
}

// child returns the value of a key, which it adds if need be. Both are left in
// block style, which has room for comments.
func child(mapping *yaml.Node, key string, kind yaml.Kind) (*yaml.Node, error) {
	if mapping.Kind != yaml.MappingNode || indexOf(mapping, key) < 0 && indexOf(mapping, "<<") >= 0 {
		return nil, fmt.Errorf("%s is not written out", key)
	}
	value := entry(mapping, key)
	switch {
	case value.IsZero() || value.ShortTag() == "!!null":
		*value = yaml.Node{Kind: kind}
	case kind == yaml.SequenceNode && value.Kind == yaml.MappingNode: // one item without brackets
		*value = yaml.Node{Kind: kind, Content: []*yaml.Node{new(*value)}}
	case value.Kind != kind || value.Anchor != "":
		return nil, fmt.Errorf("%s is shared", key)
	}
	value.Style = 0
	return value, nil
}

func indexOf(mapping *yaml.Node, key string) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func entry(mapping *yaml.Node, key string) *yaml.Node {
	mapping.Style = 0
	if indexOf(mapping, key) < 0 {
		mapping.Content = append(mapping.Content, word(key), new(yaml.Node))
	}
	return mapping.Content[indexOf(mapping, key)+1]
}

func set(rule *yaml.Node, s setting) {
	var doc yaml.Node
	_ = yaml.Unmarshal([]byte(s.value), &doc) // Values are made in this package, of numbers.
	value := entry(rule, s.key)
	*value = *doc.Content[0]
	value.LineComment = "# " + s.why
	rule.Content[indexOf(rule, s.key)].LineComment = ""
}

// annotate writes the notes under the rule's first line, or above if it has no other.
func annotate(rule *yaml.Node, notes []string) {
	const secondKey = 2
	under := rule
	if len(rule.Content) > secondKey && rule.Style != yaml.FlowStyle {
		under = rule.Content[secondKey]
	}
	for _, note := range notes {
		under.HeadComment = strings.TrimSpace(under.HeadComment + "\n" + notSet + note + ".")
	}
}

func word(text string) *yaml.Node {
	node := new(yaml.Node)
	node.SetString(text)
	return node
}
