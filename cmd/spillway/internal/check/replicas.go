package check

import (
	"net/url"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/match"
	"github.com/spillway/spillway/internal/yamlfile/keys"
	"github.com/spillway/spillway/policy"
)

// replicas finds places that a rule's calls would never reach, or should not.
func (c *checker) replicas(r *rule) {
	at := func(key string) policy.Place { return r.service.written.Locate(key) }
	if len(r.HTTP) == 0 {
		return
	}
	for i, base := range r.Failover {
		u, _ := url.Parse(base) // The policy is valid.
		place := at(keys.Item(r.key+".failover", i))
		if strings.EqualFold(u.Host, r.patterns[0].Host) && strings.Trim(u.Path, "/") == "" {
			c.find(NoEffect, place, "%s is the host that the calls fail over from; name another", base)
		} else if u.Scheme == "http" {
			c.note(Link, place, "calls that fail over to %s are not encrypted, and carry their credentials", base)
		}
	}
	// A rule inherits from the defaults, and not from a wider rule.
	for _, wider := range r.service.outbound {
		if !wider.sharesHostWith(r) {
			continue
		}
		if r.own.Replicas == nil && len(r.Replicas) == 0 && len(wider.Replicas) > 0 {
			c.note(NoEffect, at(r.key), "%v has replicas for this host, and %v does not; repeat them, or write `replicas: off`", wider, r)
		}
		if r.own.Failover == nil && len(wider.Failover) > 0 {
			c.note(NoEffect, at(r.key), "%v has failover for this host, and %v does not; repeat it, or write `failover: off`", wider, r)
		}
	}
}

func (r *rule) sharesHostWith(other *rule) bool {
	host := other.patterns[0].Host
	return host != "" && slices.ContainsFunc(r.patterns, func(p *match.Pattern) bool { return p.Host == host })
}
