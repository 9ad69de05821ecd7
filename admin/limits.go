package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/observe"
)

// refusingFor is how long after a refusal a limit is still said to be refusing.
const refusingFor = 2 * time.Second

type limitUse struct {
	observe.LimitStatus
	UsedPerSecond float32 `json:"used_per_second"`
	Refusing      bool    `json:"refusing"`
}

func useOf(v *view, limit observe.LimitStatus) limitUse {
	var spent uint64
	for _, f := range v.recent {
		spent += f.spent[limitID(&v.status, &limit)]
	}
	return limitUse{limit, rounded(float64(spent) / v.seconds()), v.status.At.Sub(limit.RefusedAt) < refusingFor}
}

// keyedLimit is a limit with its heaviest keys.
type keyedLimit struct {
	limitUse
	// Covers names the method that it governs, or the first of several.
	Covers  string `json:"covers"`
	Methods int    `json:"methods"`
}

// limitsOf puts those that have lately refused first.
func limitsOf(v *view, methods []*method, most int) (count int, listed []keyedLimit) {
	listed = []keyedLimit{}
	places := map[string]int{}
	for _, m := range methods {
		for _, limit := range m.RouteStatus.Limits {
			if len(limit.Keys) == 0 {
				continue
			}
			if _, seen := places[limit.Name]; !seen {
				places[limit.Name] = len(listed)
				listed = append(listed, keyedLimit{limitUse: useOf(v, limit), Covers: m.Name})
			}
			listed[places[limit.Name]].Methods++
		}
	}
	slices.SortFunc(listed, func(a, b keyedLimit) int {
		return cmp.Or(trueFirst(v.isRecent(a.RefusedAt), v.isRecent(b.RefusedAt)), cmp.Compare(a.Name, b.Name))
	})
	return len(listed), first(listed, most)
}

// refusingLimits returns those of a method that have refused in the recent frames.
func refusingLimits(v *view, m *method) (refusing []observe.LimitStatus) {
	for _, limit := range m.RouteStatus.Limits {
		if v.isRecent(limit.RefusedAt) {
			refusing = append(refusing, limit)
		}
	}
	return refusing
}

// limitSentences names the limits that refuse a method's calls, and who meets them most.
func limitSentences(v *view, m *method) (sentences []string) {
	for _, limit := range refusingLimits(v, m) {
		sentence := "The limit is " + limit.Label
		if len(limit.Keys) > 0 {
			sentence += fmt.Sprintf(", and %s makes %s of its calls", limit.Keys[0].Name, share(limit.Keys[0].Share))
		}
		sentences = append(sentences, sentence+".")
	}
	return sentences
}

// waitingCause says what the calls of some methods wait for.
func waitingCause(affected []*method) string {
	calls := 0
	for _, m := range affected {
		calls += m.Waiting
	}
	switch c := affected[0].Concurrency; {
	case c == nil:
		return fmt.Sprintf("%d calls wait for their turn", calls)
	case c.Limit == 0:
		return fmt.Sprintf("%d calls wait while the concurrency limit rises", calls)
	default:
		return fmt.Sprintf("%d calls wait for a concurrency limit of %d", calls, c.Limit)
	}
}

// tenantSentences names who asks most of an overloaded service.
func tenantSentences(s *observe.ShedderStatus) []string {
	if len(s.Tenants) == 0 {
		return nil
	}
	t := s.Tenants[0]
	return []string{fmt.Sprintf("The heaviest caller is %s, with %s of the demand.", t.Name, share(t.Wanted))}
}
