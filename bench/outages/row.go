package main

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"testing"
)

// score is what one contender made of one or more trials.
type score struct {
	calls, lost int
	// needless counts the lost calls that were made to something that was well:
	// after its recovery, or beside what was down.
	needless int
	// sent counts the attempts that went to something that was down.
	sent int
}

func (s *score) add(more score) {
	s.calls += more.calls
	s.lost += more.lost
	s.needless += more.needless
	s.sent += more.sent
}

func (s score) String() string { return fmt.Sprintf("%d (%d) / %d", s.lost, s.needless, s.sent) }

// row is one scenario over one protocol, summed over its draws.
type row struct {
	name    string
	verbose bool
	scores  [len(contenders)]score
}

func (r *row) run(t *testing.T, s scenario, p protocol, seed uint64, draws int) {
	name := fnv.New64a()
	_, _ = name.Write([]byte(r.name)) // A hash takes all that it is given.
	random := dice{rand.New(rand.NewPCG(seed, name.Sum64())), p.mostCalls}
	for range draws {
		tr := s.draw(random)
		tr.seed = random.Uint64()
		var scores [len(contenders)]score
		for i, c := range contenders {
			scores[i] = tr.run(t, p, c)
			r.scores[i].add(scores[i])
		}
		if r.verbose {
			fmt.Printf("  %v: %v\n", tr, scores)
		}
		// The law lets calls be refused while a dependency hangs or is very slow,
		// though some would have outlasted that.
		without := scores[none].lost
		if len(tr.faults) > 0 && tr.faults[0].kind == hung {
			without = max(without, scores[none].sent)
		} else if tr.workers > 0 {
			without += scores[none].sent
		}
		if most := lawful(without, tr.rate(), len(tr.faults)); scores[ours].lost > most {
			t.Errorf("%s, %v: lost %d calls, and the law allows %d", r.name, tr, scores[ours].lost, most)
		}
	}
	for i, s := range r.scores {
		if i != none && s.lost < r.scores[ours].lost && s.sent < r.scores[ours].sent {
			t.Errorf("%s: %s does better on both counts", r.name, contenders[i].name)
		}
	}
}

// lawful is the most calls that may be lost where so many are with no library:
// a quarter more, and for each fault those of 50 ms, or two.
func lawful(without int, rate float64, faults int) int {
	return int(1.25*float64(without) + float64(max(faults, 1))*max(2, 0.05*rate))
}

func printHeading() {
	fmt.Println("Each cell is: calls lost (of those, to something that was well) / attempts sent to what was down.")
	fmt.Print("\n| Failure | Calls |")
	for _, c := range contenders {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Println("\n|" + strings.Repeat("---|", 2+len(contenders)))
}

func (r *row) print() {
	fmt.Printf("| %s | %d |", r.name, r.scores[ours].calls)
	for _, s := range r.scores {
		fmt.Printf(" %v |", s)
	}
	fmt.Println()
}
