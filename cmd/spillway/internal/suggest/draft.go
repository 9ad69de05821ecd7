package suggest

import (
	"fmt"
	"slices"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/check"
	"github.com/spillway/spillway/policy"
)

// Suggestion is a policy file, and what it leaves out.
type Suggestion struct {
	Policy string   `json:"policy"`
	Notes  []string `json:"notes,omitempty"`
}

// change adds a new rule, if it has no setting, or else sets one key of a rule.
type change struct {
	rule    *advice
	setting *setting
}

// draft is a policy file, and the changes to it that `spillway check` allows.
type draft struct {
	file  *file
	now   time.Time
	taken []change
	// findings counts those of the file as it was.
	findings int
	// refused has the kind of finding that each other change would bring.
	refused map[change]check.Kind
}

// Suggest returns present, a valid policy file, with the rules and figures that
// the traffic calls for. It has no finding of `spillway check` that present lacks.
func (w *Watch) Suggest(present []byte, now time.Time) (Suggestion, error) {
	f, err := newFile(present)
	if err != nil {
		return Suggestion{}, err
	}
	d := &draft{file: f, now: now, refused: map[change]check.Kind{}}
	d.findings = len(d.check(nil))
	all, notes := w.advise(f.config)

	var rules []change
	for _, a := range all {
		if a.isNew() {
			rules = append(rules, change{rule: a})
		}
	}
	d.try(rules)
	var settings []change
	// Outbound settings go first: where two clash, a dependency's is worth more.
	for _, a := range slices.Backward(all) {
		if _, refused := d.refused[change{rule: a}]; refused {
			notes = append(notes, fmt.Sprintf("The %s route %q gets no rule, since `spillway check` would not take it as a pattern.", a.direction, a.pattern))
			continue
		}
		for i := range a.settings {
			settings = append(settings, change{a, &a.settings[i]})
		}
	}
	d.try(settings)
	for _, c := range settings {
		if kind, refused := d.refused[c]; refused {
			c.rule.note("%s (%s), since `spillway check` would have a finding of kind %s", c.setting, c.setting.why, kind)
		}
	}
	text, err := f.write(d.taken, all)
	return Suggestion{Policy: f.keepLayout(text), Notes: notes}, err
}

// try takes as many of the changes as it can, by halving those that fail.
func (d *draft) try(changes []change) {
	if len(changes) == 0 {
		return
	}
	with := slices.Concat(d.taken, changes)
	found := d.check(with)
	switch {
	case len(found) <= d.findings && !slices.Contains(found, check.Invalid):
		d.taken, d.findings = with, len(found)
	case len(changes) == 1:
		d.refused[changes[0]] = found[len(found)-1]
	default:
		d.try(changes[:len(changes)/2])
		d.try(changes[len(changes)/2:])
	}
}

func (d *draft) check(changes []change) (found []check.Kind) {
	text, err := d.file.write(changes, nil)
	if err != nil {
		return []check.Kind{check.Invalid}
	}
	cfg, err := policy.Parse([]byte(text))
	if err != nil {
		return []check.Kind{check.Invalid}
	}
	for _, f := range check.Files([]check.File{{Config: cfg}}, d.now).Findings {
		found = append(found, f.Kind)
	}
	return found
}
