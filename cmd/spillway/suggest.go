package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
	"github.com/spillway/spillway/cmd/spillway/internal/suggest"
	"github.com/spillway/spillway/policy"
)

type suggestCommand struct {
	fleetFlags
	For     time.Duration `default:"1m" help:"How long to watch. Ctrl-C ends it early."`
	File    string        `short:"f" placeholder:"FILE" help:"The present policy. What is printed is then a diff to it."`
	Service string        `placeholder:"NAME" help:"The service to watch, if the URLs reach several."`
	jsonFlag
}

func (*suggestCommand) Help() string {
	return "Watches the instances, and prints a policy with a rule for each route and dependency: timeouts from the tail of their latency, " +
		"bulkheads from their calls in flight, and inbound limits from their peak, in shadow mode. It sends them no load, so watch at a busy hour."
}

func (c *suggestCommand) Validate() error {
	if c.For < time.Second {
		return errors.New("--for must be at least 1s")
	}
	return nil
}

func (c *suggestCommand) Run(ctx context.Context, con *console) error {
	present, err := c.present()
	if err != nil {
		return err
	}
	reader, err := c.reader()
	if err != nil {
		return err
	}
	defer reader.Close()
	w := &watcher{reader: reader, service: c.Service, missed: map[string]error{}}
	if err := w.watch(ctx, c.For, con); err != nil {
		return err
	}
	if c.File == "" {
		present = w.heading()
	}
	suggestion, err := w.Suggest(present, time.Now())
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(w.missed)) {
		suggestion.Notes = append(suggestion.Notes, fmt.Sprintf("%s did not always answer: %v.", name, w.missed[name]))
	}
	if c.File == "" && w.sawRules {
		suggestion.Notes = append(suggestion.Notes, "This has none of the rules that the instances run now. To keep them, give their policy with --file.")
	}
	return c.print(con, string(present), suggestion)
}

// present reads the file before the watch, so that a bad one wastes no time.
func (c *suggestCommand) present() ([]byte, error) {
	if c.File == "" {
		return nil, nil
	}
	text, err := readDraft(c.File)
	if err == nil {
		_, err = policy.ParseFile(c.File, text)
	}
	return text, err
}

func (c *suggestCommand) print(con *console, present string, suggestion suggest.Suggestion) error {
	report := struct {
		suggest.Suggestion
		Diff string `json:"diff,omitempty"`
	}{Suggestion: suggestion}
	text := suggestion.Policy
	if c.File != "" {
		report.Diff = udiff.Unified(c.File, c.File, present, suggestion.Policy)
		text = report.Diff
	}
	return c.report(con, report, func(w io.Writer) {
		fmt.Fprint(w, text)
		for _, note := range suggestion.Notes {
			fmt.Fprintln(con.err, oneLine(note))
		}
	})
}

// watcher reads one service's instances about once a second.
type watcher struct {
	suggest.Watch
	reader   *fleet.Reader
	service  string
	watched  time.Duration
	missed   map[string]error
	sawRules bool
}

// jitter keeps the readings from falling in step with traffic that has a period.
const jitter = 200 * time.Millisecond

func (w *watcher) watch(ctx context.Context, length time.Duration, con *console) error {
	if err := w.begin(w.read(ctx)); err != nil {
		return err
	}
	bar := con.timeBar("Watching", length)
	defer bar.end()
	for start := time.Now(); w.watched < length; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second + rand.N(jitter)):
		}
		readings := w.read(ctx)
		if ctx.Err() != nil {
			return nil
		}
		w.add(readings)
		w.watched = time.Since(start)
		bar.set(w.watched)
	}
	return nil
}

func (w *watcher) read(ctx context.Context) []fleet.Reading {
	return w.reader.Read(ctx, url.Values{"limits": {"0"}, "places": {"0"}, "policy": {"no"}, "series": {"no"}})
}

// begin settles which service is watched.
func (w *watcher) begin(readings []fleet.Reading) error {
	found := map[string]bool{}
	for _, r := range readings {
		if r.Err == nil {
			found[r.Page.Service] = true
		}
	}
	services := slices.Sorted(maps.Keys(found))
	switch {
	case len(services) == 0:
		return fmt.Errorf("no instance answered; %s: %w", readings[0].Name, readings[0].Err)
	case w.service == "" && len(services) == 1:
		w.service = services[0]
	case w.service == "" || !found[w.service]:
		return fmt.Errorf("the instances run %q; name one of those with --service", services)
	}
	w.add(readings)
	return nil
}

func (w *watcher) add(readings []fleet.Reading) {
	for _, r := range readings {
		if r.Err != nil {
			w.missed[r.Name] = r.Err
		} else if r.Page.Service == w.service {
			w.Add(r)
			for _, group := range r.Page.Groups {
				w.sawRules = w.sawRules || group.Rule != policy.DefaultRule
			}
		}
	}
}

// heading is the start of a new policy file.
func (w *watcher) heading() []byte {
	top, _ := yaml.Marshal(struct { // Plain values always encode.
		Version int
		Service string `yaml:",omitempty"`
	}{1, w.service})
	return fmt.Appendf(nil, "# Suggested from %v of traffic. Instances watched: %d.\n%s", w.watched.Round(time.Second), w.Instances(), top)
}
