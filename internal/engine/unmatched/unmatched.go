// Package unmatched finds rules that a typing error keeps from matching: they have
// had no call, while calls with a similar name fall to the default.
package unmatched

import (
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/observe"
)

const (
	// grace gives a rule time to get its first call, and bounds how often a flood
	// of new names is searched.
	grace = 5 * time.Second
	// maxCompared bounds the patterns of a search, and its routes.
	maxCompared = 1000
)

// Watch searches shortly after it is told of a change, and never on a call's time.
type Watch struct {
	// Policy returns the resolved policy in force, and Routes yields every route.
	Policy func() *config.Config
	Routes iter.Seq[*observe.Route]
	Log    *slog.Logger

	mu      sync.Mutex
	pending *time.Timer
	stopped bool
	found   []observe.UnmatchedRule
}

// Changed says that there is a new policy, or a new route.
func (w *Watch) Changed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil && !w.stopped {
		w.pending = time.AfterFunc(grace, w.search)
	}
}

// Stop ends the searches.
func (w *Watch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.pending != nil {
		w.pending.Stop()
	}
}

// Found returns the rules of the last search that still look mistyped.
func (w *Watch) Found() []observe.UnmatchedRule {
	w.mu.Lock()
	found := slices.Clone(w.found)
	w.mu.Unlock()
	if len(found) == 0 {
		return nil
	}
	policy, called := w.Policy(), w.calledRules()
	return slices.DeleteFunc(found, func(u observe.UnmatchedRule) bool {
		return called[ruleID{u.Direction, u.Rule}] || !slices.ContainsFunc(rulesOf(policy, u.Direction), func(r config.Rule) bool {
			return r.Name == u.Rule && slices.Contains(slices.Concat(r.HTTP, r.GRPC, r.Func), u.Pattern)
		})
	})
}

type ruleID struct {
	direction config.Direction
	name      string
}

func (w *Watch) calledRules() map[ruleID]bool {
	called := map[ruleID]bool{}
	for r := range w.Routes {
		called[ruleID{r.Direction, r.Rule}] = true
	}
	return called
}

func rulesOf(policy *config.Config, direction config.Direction) []config.Rule {
	if direction == config.Inbound {
		return policy.Inbound.Rules
	}
	return policy.Outbound.Rules
}

func (w *Watch) search() {
	w.mu.Lock()
	w.pending = nil
	w.mu.Unlock()
	found := slices.Concat(w.searchSection(config.Inbound), w.searchSection(config.Outbound))

	w.mu.Lock()
	before := w.found
	w.found = found
	w.mu.Unlock()
	for _, u := range found {
		told := slices.ContainsFunc(before, func(old observe.UnmatchedRule) bool {
			return old.Direction == u.Direction && old.Pattern == u.Pattern
		})
		if !told {
			w.Log.Warn("spillway: a rule has matched nothing, while a similar name falls to the default",
				"direction", u.Direction, "rule", u.Rule, "pattern", u.Pattern, "similar", u.Similar)
		}
	}
}

func (w *Watch) searchSection(direction config.Direction) (found []observe.UnmatchedRule) {
	rules, called := rulesOf(w.Policy(), direction), w.calledRules()
	if len(rules) == 0 {
		return nil
	}
	strays, compared := w.strays(direction), 0
	for i := range rules {
		if called[ruleID{direction, rules[i].Name}] || compared >= maxCompared {
			continue
		}
		for _, pattern := range patternsOf(&rules[i]) {
			compared++
			similar := slices.IndexFunc(strays, func(route name) bool { return pattern.meant(&route) })
			if similar >= 0 {
				found = append(found, observe.UnmatchedRule{Direction: direction, Rule: rules[i].Name, Pattern: pattern.text, Similar: strays[similar].text})
				break
			}
		}
	}
	return found
}

// strays names the routes that fall to the default, in a fixed order.
func (w *Watch) strays(direction config.Direction) (names []name) {
	for r := range w.Routes {
		if r.Direction == direction && r.Rule == config.DefaultRule && len(names) < maxCompared {
			names = append(names, nameOf(r))
		}
	}
	slices.SortFunc(names, func(a, b name) int { return strings.Compare(a.text, b.text) })
	return names
}
