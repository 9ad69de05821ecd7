// Package admin serves an engine's status page, and the same data as JSON.
//
// The page only reads, loads nothing from elsewhere, and is served only where
// it is mounted. It shows the policy and the names of hosts and methods, and
// has no login of its own: mount it on a private listener or behind your own
// authentication.
package admin

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

// Handler returns the status page. It answers at any path, so it can be
// mounted under any prefix, stripped or not. With ?format=json, or an Accept
// header that asks for JSON, it returns the page's data.
//
// It samples the engine each second until the engine is closed, so that the
// charts already show the last three minutes when the page is opened. Call it
// once for each engine.
func Handler(engine *policy.Engine) http.Handler {
	host, _ := os.Hostname() // The page does without.
	h := &handler{
		engine: engine, identity: identity{Instance: rand.Text(), Host: host},
		history: newHistory(engine.Status), page: newPage(),
	}
	go h.sample()
	return h
}

type handler struct {
	engine   *policy.Engine
	history  *history
	page     page
	identity identity

	mu sync.Mutex
	// settings were read from the policy that settingsOf describes.
	settings   *settings
	settingsOf policy.PolicyStatus
}

// view reads the policy only when it has changed, since it may have thousands of rules.
func (h *handler) view() *view {
	v := h.history.view()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.settings == nil || h.settingsOf != v.status.Policy {
		h.settings, h.settingsOf = newSettings(h.engine.Config()), v.status.Policy
	}
	v.settings = h.settings
	v.status.Policy.Version = cmp.Or(v.status.Policy.Version, h.settings.digest)
	return v
}

func (h *handler) sample() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-h.engine.Done():
			return
		case <-ticker.C:
			h.history.add()
		}
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "The status page only reads: use GET.", http.StatusMethodNotAllowed)
		return
	}
	query := r.URL.Query()
	format := query.Get("format")
	switch {
	case format == "json", format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		h.serveJSON(w, query)
	case format == "":
		h.page.serve(w)
	default:
		http.Error(w, fmt.Sprintf("format is %q; write format=json, or leave it out for the page.", format), http.StatusBadRequest)
	}
}

func (h *handler) serveJSON(w http.ResponseWriter, query url.Values) {
	want, err := parseSelection(query)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	v := h.view()
	report := newReport(v, want)
	report.identity = h.identity
	select {
	case <-h.engine.Done():
		report.Closed = true
	default:
	}
	if query.Get("policy") != "no" {
		report.PolicyText = v.settings.text
	}
	body, err := json.Marshal(report)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // The client may have gone.
}

func parseSelection(query url.Values) (selection, error) {
	want := selection{filter: strings.TrimSpace(query.Get("q")), series: query.Get("series") != "no"}
	counts := map[string]*int{"groups": &want.groups, "methods": &want.methods, "limits": &want.limits, "places": &want.places, "replicas": &want.replicas}
	for name, count := range counts {
		*count = math.MaxInt
		if !query.Has(name) {
			continue
		}
		n, err := strconv.Atoi(query.Get(name))
		if err != nil || n < 0 {
			return want, fmt.Errorf("%s is %q; write a whole number such as 20, or leave it out for all", name, query.Get(name))
		}
		*count = n
	}
	return want, nil
}
