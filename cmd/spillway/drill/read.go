package drill

import (
	"cmp"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
	"github.com/spillway/spillway/internal/yamlfile/keys"
)

const (
	maxFileSize = 1 << 20
	// longest bounds every time in a plan, and with it the samples kept.
	longest = 10 * time.Minute
)

// Read reads and checks a drill file. Paths in it are relative to its folder.
func Read(path string) (*Plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	return parse(data, path, filepath.Dir(path))
}

// Parse reads and checks the text of a drill file, whose paths are relative to dir.
func Parse(data []byte, dir string) (*Plan, error) { return parse(data, "", dir) }

func parse(data []byte, file, dir string) (*Plan, error) {
	var ps problems
	if ps.require(len(data) <= maxFileSize, "", "a drill file may hold at most 1 MiB"); ps.Marked("") {
		return nil, ps.err(file)
	}
	p, _ := planFormat.Read(data, &ps.Faults)
	if len(ps.ByLine()) == 0 {
		ps.lines = planFormat.Lines(data)
		p.fillDefaults(dir)
		p.check(&ps)
	}
	if err := ps.err(file); err != nil {
		return nil, err
	}
	return &p, nil
}

func (p *Plan) fillDefaults(dir string) {
	inDir := func(path string) string {
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	p.Timeout, p.Calm, p.Settle = cmp.Or(p.Timeout, 5*time.Second), cmp.Or(p.Calm, 2*time.Second), cmp.Or(p.Settle, time.Minute)
	for name, l := range p.Load {
		l.Protoset = inDir(l.Protoset)
		p.Load[name] = l
	}
	for name, dep := range p.Dependencies {
		dep.Policy, dep.Rule = inDir(dep.Policy), cmp.Or(dep.Rule, name)
		p.Dependencies[name] = dep
	}
	for i := range p.Drills {
		d := &p.Drills[i]
		d.For = cmp.Or(d.For, 10*time.Second)
		if d.Burst != "" {
			d.Times = cmp.Or(d.Times, 10)
		}
	}
}

func (ps *problems) time(key string, d time.Duration) {
	ps.require(d <= longest, key, "must be at most %v, not %v", longest, d)
}

func (ps *problems) rate(place string, r Rate) {
	ps.require(r >= load.MinRate && r <= load.MaxRate, place, "the rate must be from %d/s to %d/s", load.MinRate, load.MaxRate)
}

func names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (p *Plan) check(ps *problems) {
	ps.time("timeout", p.Timeout)
	ps.time("calm", p.Calm)
	ps.time("settle", p.Settle)
	ps.require(len(p.Load) > 0, "load", "name at least one stream of calls")
	ps.require(len(p.Drills) > 0, "drills", "list at least one")
	for _, name := range names(p.Load) {
		_, err := p.Load[name].target(p.Timeout).Endpoint()
		ps.require(err == nil, keys.Child("load", name), "%v", err)
		ps.rate(keys.Child("load", name), p.Load[name].Rate)
	}
	for _, name := range names(p.Dependencies) {
		dep, place := p.Dependencies[name], keys.Child("dependencies", name)
		ps.require((dep.Listen == "") == (dep.Upstream == "") && (dep.Listen == "") != (dep.Policy == ""),
			place, "give either policy, or listen and upstream")
		page, err := url.Parse(dep.Status)
		ps.require(dep.Status == "" || err == nil && page.Host != "" && strings.HasPrefix(page.Scheme, "http"),
			place, "status must be the http(s) URL of a status page")
	}
	seen := map[string]bool{}
	for i, d := range p.Drills {
		place := keys.Item("drills", i)
		ps.require(d.Name != "" && !seen[d.Name], place, "give it a name of its own")
		seen[d.Name] = true
		p.checkFault(ps, place, d)
		p.checkExpect(ps, place+".expect", d)
	}
}

func (p *Plan) checkLoadName(ps *problems, place, name string) {
	_, known := p.Load[name]
	ps.require(known, place, "%q is not a load; there are %q", name, names(p.Load))
}

func (p *Plan) checkFault(ps *problems, place string, d Drill) {
	ps.time(place+".for", d.For)
	ps.time(place+".delay", d.Delay)
	ps.require((d.Slow != "") == (d.Delay != 0), place, "slow and delay go together")
	for _, name := range names(d.Rates) {
		p.checkLoadName(ps, place+".rates", name)
		ps.rate(keys.Child(place+".rates", name), d.Rates[name])
	}
	kinds := slices.DeleteFunc([]string{d.Slow, d.Dead, d.Burst}, func(name string) bool { return name == "" })
	switch {
	case len(kinds) != 1:
		ps.require(false, place, "give one of slow, dead and burst")
	case d.Burst != "":
		p.checkLoadName(ps, place, d.Burst)
		ps.require(d.Times >= 2 && d.Times*p.rate(d, d.Burst) <= load.MaxRate,
			place, "times must be at least 2, and the burst at most %d/s", load.MaxRate)
	default:
		_, known := p.Dependencies[d.Dependency()]
		ps.require(known, place, "%q is not a dependency; there are %q", d.Dependency(), names(p.Dependencies))
		ps.require(d.Times == 0, place, "times goes with burst")
	}
}

func (p *Plan) checkExpect(ps *problems, place string, d Drill) {
	e := d.Expect
	ps.time(place+".breaker_opens", e.BreakerOpens)
	ps.time(place+".recovers", e.Recovers)
	watches := e.BreakerOpens != 0 || e.Stampede != 0
	ps.require(watches || e.Recovers != 0 || len(e.Load) > 0, place, "a drill that expects nothing cannot fail")
	ps.require(!watches || p.Dependencies[d.Dependency()].Status != "",
		place, "breaker_opens and stampede need a dependency that has a status page")
	ps.require(e.Stampede == 0 || e.Recovers != 0, place, "stampede is watched for until the service recovers, so give recovers too")
	for _, name := range names(e.Load) {
		want, place := e.Load[name], keys.Child(place+".load", name)
		p.checkLoadName(ps, place, name)
		ps.time(place+".p99", want.P99)
		ps.require(want != ExpectLoad{}, place, "expects nothing")
		ps.require(want.Success <= 1, place, "success can be at most 100%%")
		ps.require(want.Admitted == 0 || d.For > admittedFrom, place, "admitted needs a fault of over %v", admittedFrom)
	}
}

// rate returns the rate of a load in d, outside any burst.
func (p *Plan) rate(d Drill, name string) float64 {
	return float64(cmp.Or(d.Rates[name], p.Load[name].Rate))
}
