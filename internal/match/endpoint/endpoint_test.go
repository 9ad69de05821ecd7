package endpoint_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/match/endpoint"
)

type state struct{ keep bool }

type host struct {
	*endpoint.Learner[state]
	tree endpoint.Tree[state]
	now  time.Duration
}

func newHost() *host {
	return &host{Learner: &endpoint.Learner[state]{Keep: func(s *state, _ time.Duration) bool { return s.keep }}}
}

func (h *host) find(path string) *state { return h.Find(&h.tree, path, h.now) }
func (h *host) endpoints() int          { return len(slices.Collect(h.tree.All())) }

func word(random *rand.Rand, letters, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = byte('a' + random.IntN(letters))
	}
	return string(text)
}

func TestPathsAreGroupedByTheirLook(t *testing.T) {
	groups := [][]string{
		{"/reports/41", "/reports/42", "/reports/42/", "//reports/7", "/reports/2027-01-05", "/reports/a%2Fb", "/reports/ann@example.com",
			"/reports/f47ac10b-58cc-4372-a567-0e02b2c3d479", "/reports/" + strings.Repeat("x", 41), "/reports/résumé"},
		{"/accounts/7"}, {"/reports"}, {"/reports/latest"}, {"/", ""},
		{"/reports/41/pdf", "/reports/42/pdf"},
		{"/jobs/1:cancel", "/jobs/2:cancel"}, {"/jobs/1:retry"},
		{"/v1/users"}, {"/v2/users"}, {"/v1beta1/users"}, {"/oauth2/token"},
		{"/a/b/c/d/e/f/g/h/i", "/a/b/c/d/e/f/g/h/j"},
	}
	h := newHost()
	for _, paths := range groups {
		for _, path := range paths {
			if h.find(path) != h.find(paths[0]) {
				t.Errorf("%q is apart from %q", path, paths[0])
			}
		}
	}
	if h.endpoints() != len(groups) {
		t.Errorf("%d endpoints, want %d", h.endpoints(), len(groups))
	}
}

func TestManyNamesAreIdsButABusyOneStandsOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, prefix := range []string{"/users/", "/profile/", "/"} {
		h := newHost()
		for range 20 {
			h.find(prefix + "early")
		}
		early := h.find(prefix + "early")
		for i := range 2000 {
			h.find(prefix + word(random, 26, 8))
			if i > 1000 && i%2 == 0 {
				h.find(prefix + "late")
			}
		}
		anyone := h.find(prefix + "ann")
		if anyone != h.find(prefix+"bob") || anyone != h.find(prefix+"7") {
			t.Errorf("%s: names were not merged", prefix)
		}
		if h.find(prefix+"early") != early || h.find(prefix+"late") == anyone || h.endpoints() != 3 {
			t.Errorf("%s: %d endpoints, want early, late and the rest", prefix, h.endpoints())
		}
	}
}

func TestALargeAPIKeepsItsResourcesApart(t *testing.T) {
	h, random := newHost(), rand.New(rand.NewPCG(3, 4))
	for range 60 {
		h.find("/api/v1/" + word(random, 26, 8) + "/7")
	}
	if h.endpoints() != 60 {
		t.Errorf("%d endpoints, want 60", h.endpoints())
	}
}

func TestAFloodOfPathsIsBoundedAndPasses(t *testing.T) {
	h := newHost()
	busy, kept := h.find("/busy/1"), h.find("/kept/1")
	kept.keep = true
	trees := make([]endpoint.Tree[state], 40)
	var flood sync.WaitGroup
	for seed := range uint64(4) {
		flood.Go(func() {
			random := rand.New(rand.NewPCG(seed, 5))
			for i := range 20_000 {
				path := fmt.Sprintf("/%s/%s/%s/%s", word(random, 5, 2), word(random, 5, 2), word(random, 5, 2), word(random, 26, 3))
				h.Find(&trees[i%len(trees)], path, 0)
				h.find(path)
			}
		})
	}
	flood.Wait()
	total := h.endpoints()
	for i := range trees {
		total += len(slices.Collect(trees[i].All()))
	}
	if h.endpoints() > 1<<10 || total > 1<<14 || h.find("/new/path") != nil {
		t.Errorf("%d endpoints of one host, and %d in all", h.endpoints(), total)
	}
	for range 3 {
		h.now += time.Minute
		h.find("/busy/2")
		h.find("/new/path")
	}
	if h.find("/new/path") == nil || h.find("/busy/3") != busy || h.find("/kept/2") != kept || h.endpoints() != 3 {
		t.Errorf("after the flood: %d endpoints, want the new, the busy and the kept", h.endpoints())
	}
}

func TestAKnownEndpointAllocatesNothing(t *testing.T) {
	h, random := newHost(), rand.New(rand.NewPCG(6, 7))
	var paths []string
	for i := range 500 {
		paths = append(paths, fmt.Sprintf("/users/%s/orders/%d", word(random, 26, 6), i))
	}
	findAll := func() {
		for _, path := range paths {
			h.find(path)
		}
	}
	if n := testing.AllocsPerRun(3, findAll); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkFind(b *testing.B) {
	h := newHost()
	for b.Loop() {
		h.find("/api/v1/reports/41")
	}
}
