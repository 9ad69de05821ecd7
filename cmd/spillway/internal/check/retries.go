package check

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spillway/spillway/policy"
)

// Chain is a path of calls, and what its retries can come to at its end.
type Chain struct {
	// Place is that of the first hop.
	policy.Place
	// Hops holds the rules on the path that may send a call more than once.
	Hops []Hop `json:"hops"`
	// Marked is the most calls at the end, for one at the start, while each hop
	// receives the headers that mark a retry.
	Marked int `json:"calls"`
	// Product is the most if those headers are lost on the way.
	Product float64 `json:"calls_without_markers"`
}

// Hop is one outbound rule of a Chain.
type Hop struct {
	Service string `json:"service"`
	Rule    string `json:"rule"`
	Sends   int    `json:"sends"`
}

func (c *Chain) describe() string {
	var hops []string
	for _, hop := range c.Hops {
		hops = append(hops, fmt.Sprintf("%s/%s ×%d", hop.Service, hop.Rule, hop.Sends))
	}
	product := fmt.Sprintf("%.6g", c.Product)
	if c.Product == math.MaxFloat64 {
		product = "over 1e+308"
	}
	return fmt.Sprintf("worst retry amplification: %s; one call becomes at most %d, or %s if the retry headers are lost on the way",
		arrows(hops), c.Marked, product)
}

// arrows joins the first few hops of a chain.
func arrows(hops []string) string {
	const shown = 8
	if len(hops) > shown {
		hops = append(hops[:shown:shown], count(len(hops)-shown, "more hop"))
	}
	return strings.Join(hops, " → ")
}

// attempts is the most tries that the rule gives a call.
func (r *rule) attempts() int {
	if r.Retry == nil || r.exempt() || r.Idempotent == policy.Off {
		return 1
	}
	return r.Retry.Attempts
}

// sends also counts a hedge, which is sent even if there is no attempt to spare.
func (r *rule) sends() int {
	if r.Hedge != nil && !r.exempt() && r.Idempotent != policy.Off {
		return max(r.attempts(), 2)
	}
	return r.attempts()
}

// eager reports whether the rule retries well beyond the defaults.
func (r *rule) eager() bool {
	return r.sends() > 1 && (r.attempts() > 3 || r.Retry.Budget == policy.Off || r.Retry.Budget > 0.5)
}

func (r *rule) retryPlace() policy.Place {
	return r.place("retry", func(w *policy.Rule) bool { return w.Retry != nil })
}

func (c *checker) amplification(rules []*rule) {
	worst, cycle := heaviest(rules)
	c.Worst = chainOf(worst)
	if cycle != nil {
		c.cycle(cycle)
	}

	// The defaults are safe at any depth, as budgets bound them. What multiplies
	// is one eager rule below another.
	reached := map[*rule]bool{}
	var descend func(from, top *rule)
	descend = func(from, top *rule) {
		for _, r := range from.next {
			if reached[r] {
				continue
			}
			reached[r] = true
			if r.eager() {
				c.find(Amplification, r.retryPlace(), "%v sends a call up to %d times, below %v (%s) with %d: up to %d calls for one, and both go beyond the default attempts or budget; leave one of them at the default",
					r, r.sends(), top, cite(top.retryPlace()), top.sends(), r.sends()*top.sends())
			}
			descend(r, top)
		}
	}
	for _, r := range rules {
		if r.eager() {
			descend(r, r)
		}
	}
}

func (c *checker) cycle(rules []*rule) {
	calls := slices.DeleteFunc(rules, func(r *rule) bool { return r.direction != policy.Outbound })
	var hops []string
	for _, r := range calls {
		hops = append(hops, r.service.written.Service+"/"+r.Name)
	}
	c.note(Amplification, calls[0].start(), "calls can go round in a cycle, %s, so no chain of retries is the worst; if none does, list in each inbound rule's `calls` only the rules that it uses",
		arrows(hops))
}

// chainOf describes a path, or returns nil if fewer than two of its rules retry.
func chainOf(worst *path) *Chain {
	chain := &Chain{Marked: 1, Product: 1}
	for p := worst; p != nil; p = p.rest {
		r := p.rule
		if r.sends() == 1 {
			continue
		}
		if chain.Hops == nil {
			chain.Place = r.start()
		}
		chain.Hops = append(chain.Hops, Hop{r.service.written.Service, r.Name, r.sends()})
		// A call that serves a retry gets one attempt, so marked retries add up.
		chain.Marked += r.sends() - 1
		chain.Product = min(chain.Product*float64(r.sends()), math.MaxFloat64)
	}
	if len(chain.Hops) < 2 {
		return nil
	}
	return chain
}
