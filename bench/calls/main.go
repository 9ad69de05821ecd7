// Command calls prints what one call costs through Spillway and its peers.
//
// Every contender of a row runs in the same process, in turns, and the median
// of its turns is reported.
package main

import (
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"
)

// A row is one kind of call, made through each contender. The first is ours.
type row struct {
	name       string
	contenders []contender
}

type contender struct {
	name string
	// prepare returns what each goroutine calls to get its own loop body.
	prepare func(*cleanup) func() func()
}

type cleanup []func()

func (c *cleanup) add(f func()) { *c = append(*c, f) }

func (c *cleanup) run() {
	for _, f := range slices.Backward(*c) {
		f()
	}
}

type cost struct{ ns, allocs, bytes float64 }

func main() {
	filter := flag.String("run", "", "run only the rows that match this regular expression")
	turns := flag.Int("turns", 15, "turns for each contender")
	turn := flag.Duration("turn", 20*time.Millisecond, "length of a turn")
	cores := flag.Int("cores", 0, "goroutines and cores; 0 runs on one, then contended on all")
	profile := flag.String("cpuprofile", "", "write a CPU profile of our contenders alone to this file")
	flag.Parse()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	log.SetOutput(os.Stderr)
	wanted, err := regexp.Compile(*filter)
	check(err)
	if *profile != "" {
		file, err := os.Create(*profile)
		check(err)
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}

	counts := []int{*cores}
	if *cores == 0 {
		counts = slices.Compact([]int{1, runtime.NumCPU()})
	}
	rows := slices.DeleteFunc(slices.Concat(funcRows(), grpcRows(), httpRows(), scaleRows(), loopbackRows()),
		func(r row) bool { return !wanted.MatchString(r.name) })
	for _, cores := range counts {
		runtime.GOMAXPROCS(cores)
		fmt.Printf("\n%s, %d core(s): ns / allocations per call (the first one's time as a share of this one's)\n", runtime.Version(), cores)
		for _, r := range rows {
			if *profile != "" {
				r.contenders = r.contenders[:1]
			}
			r.print(measure(r, *turns, *turn, cores))
		}
	}
	if wanted.MatchString("memory") {
		reportMemory()
	}
}

func (r row) print(costs []cost) {
	var cells []string
	for i, c := range costs {
		cell := fmt.Sprintf("%s %.0f / %.0f", r.contenders[i].name, c.ns, c.allocs)
		if i > 0 {
			cell += fmt.Sprintf(" (%.2f)", costs[0].ns/c.ns)
		}
		cells = append(cells, fmt.Sprintf("%-30s", cell))
	}
	fmt.Printf("%-40s %s\n", r.name, strings.TrimSpace(strings.Join(cells, " ")))
}

func measure(r row, turns int, length time.Duration, cores int) []cost {
	var done cleanup
	defer done.run()
	bodies := make([][]func(), len(r.contenders))
	counts := make([]int, len(r.contenders))
	for i, c := range r.contenders {
		perGoroutine := c.prepare(&done)
		for range cores {
			bodies[i] = append(bodies[i], perGoroutine())
		}
		n := 4
		for ; timeLoop(bodies[i], n).ns*float64(n*cores) < float64(length)/4; n *= 2 {
		}
		counts[i] = max(int(float64(length)/timeLoop(bodies[i], n).ns)/cores, 1)
	}
	samples := make([][]cost, len(r.contenders))
	for range turns {
		for i := range r.contenders {
			samples[i] = append(samples[i], timeLoop(bodies[i], counts[i]))
		}
	}
	medians := make([]cost, len(samples))
	for i, s := range samples {
		slices.SortFunc(s, func(a, b cost) int { return int(a.ns - b.ns) })
		medians[i] = s[len(s)/2]
	}
	return medians
}

func timeLoop(bodies []func(), n int) cost {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := time.Now()
	var running sync.WaitGroup
	for _, body := range bodies {
		running.Go(func() {
			for range n {
				body()
			}
		})
	}
	running.Wait()
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	calls := float64(n * len(bodies))
	return cost{float64(took) / calls, float64(after.Mallocs-before.Mallocs) / calls, float64(after.TotalAlloc-before.TotalAlloc) / calls}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
