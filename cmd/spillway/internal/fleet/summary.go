package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Severity is how much a row matters.
type Severity string

// The severities, as a status page writes them.
const (
	OK       Severity = "ok"
	Notice   Severity = "notice"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Compare puts the graver severity last.
func (s Severity) Compare(other Severity) int {
	order := []Severity{OK, Notice, Warning, Critical}
	return cmp.Compare(slices.Index(order, s), slices.Index(order, other))
}

// Kind says what a row is about.
type Kind string

// The kinds of row.
const (
	NoAnswer Kind = "no_answer"
	Found    Kind = "finding"
	Differs  Kind = "differs"
	Version  Kind = "policy"
)

// Row is one thing that is so of some instances.
type Row struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	Service  string   `json:"service,omitempty"`
	// Title and Detail are those of the worst instance.
	Title     string   `json:"title"`
	Detail    string   `json:"detail,omitempty"`
	Instances []string `json:"instances"`
	// Of counts the service's instances that answered, or for NoAnswer all.
	Of int `json:"of"`
}

// Summary is what a fleet's pages say together.
type Summary struct {
	Instances int `json:"instances"`
	Answered  int `json:"answered"`
	// Severity is that of the first row.
	Severity Severity `json:"severity"`
	// Rows has the worst first.
	Rows []*Row `json:"rows"`
}

// Summarize sets each instance against the others of its service. If version is
// not empty, every instance should run that policy.
func Summarize(readings []Reading, version string) Summary {
	summary := Summary{Instances: len(readings), Severity: OK}
	silent := rows{of: len(readings)}
	services := map[string][]Reading{}
	for _, r := range readings {
		if r.Err != nil {
			silent.add(r.Err.Error(), r, Row{Kind: NoAnswer, Severity: Critical, Title: "No answer: " + r.Err.Error()})
			continue
		}
		summary.Answered++
		services[r.Page.Service] = append(services[r.Page.Service], r)
	}
	summary.Rows = silent.list
	for _, service := range slices.Sorted(maps.Keys(services)) {
		peers := services[service]
		summary.Rows = slices.Concat(summary.Rows, findings(peers), outliers(peers), versions(peers, version))
	}
	slices.SortStableFunc(summary.Rows, func(a, b *Row) int {
		return cmp.Or(b.Severity.Compare(a.Severity), cmp.Compare(len(b.Instances), len(a.Instances)))
	})
	if len(summary.Rows) > 0 {
		summary.Severity = summary.Rows[0].Severity
	}
	return summary
}

// rows gathers the instances of which the same thing is so.
type rows struct {
	of    int
	list  []*Row
	byKey map[string]*Row
}

func (rs *rows) add(key string, from Reading, row Row) {
	if from.Page != nil {
		row.Service = from.Page.Service
	}
	row.Of = rs.of
	if rs.byKey == nil {
		rs.byKey = map[string]*Row{}
	}
	kept := rs.byKey[key]
	if kept == nil {
		kept = &row
		rs.byKey[key], rs.list = kept, append(rs.list, kept)
	}
	if row.Severity.Compare(kept.Severity) > 0 {
		kept.Severity, kept.Title, kept.Detail = row.Severity, row.Title, row.Detail
	}
	kept.Instances = append(kept.Instances, from.Name)
}

func findings(peers []Reading) []*Row {
	found := rows{of: len(peers)}
	for _, r := range peers {
		all := slices.Concat(r.Page.Findings, r.Page.Alterations)
		if r.Page.Closed {
			all = append(all, Finding{Severity: Warning, Title: "The engine is closed"})
		}
		for _, f := range all {
			found.add(cmp.Or(f.Key, f.Title), r, Row{Kind: Found, Severity: f.Severity, Title: f.Title, Detail: f.Detail})
		}
	}
	return found.list
}

// versions marks the policies that a minority runs, or that are not the wanted one.
func versions(peers []Reading, wanted string) []*Row {
	running := rows{of: len(peers)}
	for _, r := range peers {
		version := r.Page.Policy.Version
		row := Row{Kind: Version, Severity: OK, Title: "Policy " + cmp.Or(version, "with no version")}
		if wanted != "" && version != wanted {
			row.Severity, row.Title = Critical, row.Title+", not "+wanted
		}
		running.add(version, r, row)
	}
	commonest := slices.MaxFunc(running.list, func(a, b *Row) int { return cmp.Compare(len(a.Instances), len(b.Instances)) })
	for _, row := range running.list {
		if wanted == "" && row != commonest {
			row.Severity, row.Title = Warning, row.Title+", unlike the rest"
		}
	}
	return running.list
}

// An instance is an outlier when it is this many times above or below the
// median of its service, and by enough to matter.
const (
	outlierFactor = 3
	minPeers      = 3
	minRateGap    = 5
	minLatencyGap = 50 * time.Millisecond
)

func outliers(peers []Reading) []*Row {
	if len(peers) < minPeers {
		return nil
	}
	rate := median(peers, func(t Traffic) float64 { return t.PerSecond })
	p99 := median(peers, func(t Traffic) time.Duration { return t.P99 })
	unlike := rows{of: len(peers)}
	for _, r := range peers {
		add := func(title string) { unlike.add(title, r, Row{Kind: Differs, Severity: Notice, Title: title}) }
		own := r.Page.Traffic
		switch {
		case own.PerSecond > max(outlierFactor*rate, rate+minRateGap):
			add(fmt.Sprintf("Over %d times the median of %.0f calls/s", outlierFactor, rate))
		case rate > max(outlierFactor*own.PerSecond, own.PerSecond+minRateGap):
			add(fmt.Sprintf("Under 1/%d of the median of %.0f calls/s", outlierFactor, rate))
		}
		if p99 > 0 && own.P99 > max(outlierFactor*p99, p99+minLatencyGap) {
			add(fmt.Sprintf("Over %d times the median p99 of %v", outlierFactor, p99.Round(100*time.Microsecond)))
		}
	}
	return unlike.list
}

func median[T cmp.Ordered](peers []Reading, figure func(Traffic) T) T {
	values := make([]T, len(peers))
	for i, r := range peers {
		values[i] = figure(r.Page.Traffic)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
