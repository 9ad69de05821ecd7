package route

import (
	"slices"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/internal/match"
)

// Sibling returns the outbound rule, and its pattern, that would match a call's URL
// under another HTTP method.
func (p *Policy) Sibling(call *contract.Call, method string) (*Rule, *match.Pattern) {
	pattern := p.Out.patterns.HTTP(method, call.Target, call.Path, call.ImpliedPort)
	if pattern == nil {
		return &p.Out.Defaults, nil
	}
	return &p.Out.rules[pattern.Rule], pattern
}

// QueueNames lists the queues of the outbound rules.
func (p *Policy) QueueNames() (names []string) {
	for _, rule := range append([]Rule{p.Out.Defaults}, p.Out.rules...) {
		if rule.Fallback != nil && rule.Fallback.Queue != nil {
			names = append(names, rule.Fallback.Queue.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
