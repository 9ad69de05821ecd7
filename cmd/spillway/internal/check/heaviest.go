package check

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spillway/spillway/policy"
)

const (
	// searchSteps bounds the search through cycles, which is exponential at
	// worst. It counts steps and not time, so that every run gives one answer.
	searchSteps = 12_000_000
	// slack keeps rounding from telling equal weights apart.
	slack = 1e-9
)

// stop is an outbound rule, or a service's anyCall, in the graph of sends.
type stop struct {
	rule *rule
	// weight is the logarithm of the rule's sends, since their product can overflow.
	weight float64
	next   []*stop
	// best is the heaviest path known from here.
	best *path

	order, lowest int // Tarjan's numbers, from 1
	settled       bool

	// exit is the heaviest path that leaves the stop's tangle from here.
	exit  *path
	mark  uint64
	taken bool
}

// path is a list of stops. Its weight includes the rest, and nil is empty.
type path struct {
	stop   *stop
	rest   *path
	weight float64
}

func (p *path) total() float64 {
	if p == nil {
		return 0
	}
	return p.weight
}

func (s *stop) before(rest *path) *path { return &path{s, rest, s.weight + rest.total()} }

func heavier(a, b *path) *path {
	if b.total() > a.total()+slack {
		return b
	}
	return a
}

// stopsOf leaves inbound rules out, as they send nothing.
func stopsOf(rules []*rule) (stops []*stop) {
	of := map[*rule]*stop{}
	for _, r := range rules {
		if r.direction != policy.Inbound {
			of[r] = &stop{rule: r, weight: math.Log(float64(r.sends()))}
			stops = append(stops, of[r])
		}
	}
	lastFrom := map[*stop]*stop{}
	for _, s := range stops {
		for _, next := range s.rule.next {
			onward := []*rule{next}
			if next.direction == policy.Inbound {
				onward = next.next
			}
			for _, r := range onward {
				if to := of[r]; lastFrom[to] != s {
					lastFrom[to], s.next = s, append(s.next, to)
				}
			}
		}
	}
	return stops
}

// pathfinder finds the heaviest path that takes no outbound rule twice. Outside
// tangles, which are sets of stops that all lead to each other, that is one pass.
type pathfinder struct {
	visited int
	stack   []*stop
	steps   int
	// cyclic says that there is a tangle, and partial that one was too large to
	// search in full.
	cyclic, partial bool
}

func (f *pathfinder) heaviest(rules []*rule) (best *path) {
	f.steps = searchSteps
	for _, s := range stopsOf(rules) {
		if s.order == 0 {
			f.visit(s)
		}
		best = heavier(best, s.best)
	}
	return best
}

// visit is Tarjan's algorithm, which settles each tangle after those below it.
func (f *pathfinder) visit(s *stop) {
	f.visited++
	s.order, s.lowest = f.visited, f.visited
	depth := len(f.stack)
	f.stack = append(f.stack, s)
	var rest *path
	for _, next := range s.next {
		if next.order == 0 {
			f.visit(next)
		}
		if next.settled {
			s.exit = heavier(s.exit, next.best)
		} else {
			s.lowest = min(s.lowest, next.lowest)
		}
		rest = heavier(rest, next.best)
	}
	s.best = s.before(rest)
	f.cyclic = f.cyclic || slices.Contains(s.next, s)
	if s.lowest < s.order {
		return
	}
	tangle := f.stack[depth:]
	if len(tangle) > 1 {
		f.cyclic = true
		f.untangle(tangle)
	}
	for _, member := range tangle {
		member.settled = true
	}
	f.stack = f.stack[:depth]
}

// untangle improves the best path from each stop, with half of the steps left.
func (f *pathfinder) untangle(tangle []*stop) {
	var whole, heaviestExit float64
	edges := 0
	marks := rand.NewPCG(1, 1)
	for _, s := range tangle {
		s.next = slices.DeleteFunc(s.next, func(next *stop) bool { return next.settled })
		slices.SortStableFunc(s.next, func(a, b *stop) int { return cmp.Compare(b.weight, a.weight) })
		s.mark = marks.Uint64()
		whole, heaviestExit, edges = whole+s.weight, max(heaviestExit, s.exit.total()), edges+len(s.next)
	}
	// However many tangles came first, a small one is searched in full.
	steps := max(f.steps/2, 100*len(tangle))
	for i, start := range tangle {
		allowed := min(steps, max(4*steps/(len(tangle)-i), 10*edges))
		w := walk{best: start.best, ceiling: whole + heaviestExit, steps: allowed, seen: map[position]bool{}}
		w.from(start, 0, 0)
		start.best = w.best
		f.partial = f.partial || w.cutShort
		steps, f.steps = steps-(allowed-w.steps), f.steps-(allowed-w.steps)
	}
}

// walk tries the paths from one stop of a tangle.
type walk struct {
	trail []*stop
	best  *path
	// ceiling is a weight that no path can pass.
	ceiling  float64
	steps    int
	cutShort bool
	seen     map[position]bool
}

// position is all that decides how a trail can go on: the order in which it
// took its stops does not matter.
type position struct {
	at *stop
	// taken is the exclusive or of the marks of those stops.
	taken uint64
}

func (w *walk) from(s *stop, weight float64, taken uint64) {
	if s.rule.direction == policy.Outbound {
		s.taken, taken = true, taken^s.mark
		defer func() { s.taken = false }()
	}
	if w.seen[position{s, taken}] {
		return
	}
	w.seen[position{s, taken}] = true
	w.trail, weight = append(w.trail, s), weight+s.weight
	for _, next := range s.next {
		if w.best.total() >= w.ceiling-slack {
			break
		}
		if w.steps <= 0 {
			w.cutShort = true
			break
		}
		if w.steps--; !next.taken {
			w.from(next, weight, taken)
		}
	}
	if weight+s.exit.total() > w.best.total()+slack {
		w.best, w.steps = s.exit, w.steps-len(w.trail)
		for _, passed := range slices.Backward(w.trail) {
			w.best = passed.before(w.best)
		}
	}
	w.trail = w.trail[:len(w.trail)-1]
}
