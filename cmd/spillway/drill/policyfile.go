package drill

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

// policyFile is an Injector that writes a `fault` key into the policy that a
// service follows. The key has an `until`, so the service ends it unaided.
type policyFile struct {
	path, rule string
}

func newPolicyFile(path, rule string) (policyFile, error) {
	f := policyFile{path, rule}
	if _, _, err := f.rewrite(Fault{Until: time.Now()}); err != nil {
		return f, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return f, fmt.Errorf("a fault is written into the policy, so run as a user who may write it, or use listen and upstream: %w", err)
	}
	return f, file.Close()
}

func (f policyFile) Inject(fault Fault) (end func() error, err error) {
	original, faulty, err := f.rewrite(fault)
	if err != nil {
		return nil, err
	}
	if err := overwrite(f.path, faulty); err != nil {
		return nil, err
	}
	return func() error {
		if now, err := os.ReadFile(f.path); err != nil || !bytes.Equal(now, faulty) {
			return fmt.Errorf("%s was changed during the drill, so it is left as it is; any fault in it ends at %s",
				f.path, fault.Until.Format(time.TimeOnly))
		}
		return overwrite(f.path, original)
	}, nil
}

// rewrite returns the file's text as it is, and as it would be with a fault.
func (f policyFile) rewrite(fault Fault) (original, faulty []byte, err error) {
	original, err = os.ReadFile(f.path)
	if err != nil {
		return nil, nil, err
	}
	before, err := policy.ParseFile(f.path, original)
	if err != nil {
		return nil, nil, err
	}
	index := slices.IndexFunc(before.Resolved().Outbound.Rules, func(r policy.Rule) bool { return r.Name == f.rule })
	if index < 0 {
		return nil, nil, fmt.Errorf("%s has no outbound rule named %q", f.path, f.rule)
	}
	faulty, err = withFault(original, index, fault)
	if err == nil {
		err = onlyFaultDiffers(before, faulty, index)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: cannot add a fault to rule %q: %w", f.path, f.rule, err)
	}
	return original, faulty, nil
}

func withFault(original []byte, index int, fault Fault) ([]byte, error) {
	var document, value yaml.Node
	if err := yaml.Unmarshal(original, &document); err != nil {
		return nil, err
	}
	rules := child(child(document.Content[0], "outbound"), "rules")
	if index >= len(rules.Content) || rules.Content[index].Kind != yaml.MappingNode {
		return nil, errors.New("it is written as an alias")
	}
	effect := "drop: true"
	if fault.Delay > 0 {
		effect = "delay: " + fault.Delay.String()
	}
	text := fmt.Sprintf("{%s, ratio: 100%%, until: %q}", effect, fault.Until.UTC().Format(time.RFC3339Nano))
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		return nil, err
	}
	entry := []*yaml.Node{{Kind: yaml.ScalarNode, Value: "fault"}, value.Content[0]}
	switch rule := rules.Content[index]; {
	case rule.Anchor != "":
		// Rules that borrow from this one must not get the fault too.
		entry = append(entry, &yaml.Node{Kind: yaml.ScalarNode, Value: "<<"}, rule)
		rules.Content[index] = &yaml.Node{Kind: yaml.MappingNode, Content: entry}
	case child(rule, "fault").IsZero():
		rule.Content = append(rule.Content, entry...)
	default:
		*child(rule, "fault") = *entry[1]
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&document), encoder.Close()); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// child returns the value of a key of mapping, or an empty node.
func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

func onlyFaultDiffers(before policy.Config, faulty []byte, index int) error {
	after, err := policy.Parse(faulty)
	if err != nil {
		return err
	}
	after.Outbound.Rules[index].Fault = before.Outbound.Rules[index].Fault
	if !reflect.DeepEqual(after.Outbound, before.Outbound) || !reflect.DeepEqual(after.Inbound, before.Inbound) {
		return errors.New("other rules would change with it")
	}
	return nil
}
