package config

import "strings"

// Accept sets aside findings of `spillway check`, which is all that reads it.
type Accept struct {
	// Finding is the kind of finding, such as timeout. It is required.
	Finding string `yaml:"finding"`
	// Rules names the rules in whose keys the finding stands. Default: the whole file.
	Rules []string `yaml:"rules" policy:"filled"`
	// Reason says why the finding is no fault. It is required.
	Reason string `yaml:"reason"`
}

func (v *policyValidator) accept(key string, a Accept) {
	if a.Finding == "" {
		v.refuse(key+".finding", "is required; write the kind that `spillway check` gives in brackets, such as timeout")
	}
	if strings.TrimSpace(a.Reason) == "" {
		v.refuse(key+".reason", "is required; tell the next reader why the finding is no fault")
	}
	v.namedRules(key+".rules", a.Rules, "rule", Inbound, Outbound)
}
