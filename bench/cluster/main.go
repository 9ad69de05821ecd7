//go:build unix

// Cluster measures Spillway's cluster limits, through the engine, beside
// go-redis/redis_rate. It also times redisx.Hook beside the bare client. It starts
// its own redis-server on loopback.
//
//	go run ./cluster [-callers N] [share] [outage] [exact] [hot] [cold] [hook]
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	callers := flag.Int("callers", 0, "concurrent callers in hot and cold (default: 1, then 64)")
	flag.Parse()
	callerCounts := []int{1, 64}
	if *callers > 0 {
		callerCounts = []int{*callers}
	}
	scenarios := map[string]func(*server){
		"share": share, "outage": outage, "exact": exact, "hook": hook,
		"hot":  func(s *server) { hot(s, callerCounts) },
		"cold": func(s *server) { cold(s, callerCounts) },
	}
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"share", "outage", "exact", "hot", "cold", "hook"}
	}
	for _, name := range names {
		if scenarios[name] == nil {
			fmt.Fprintf(os.Stderr, "cluster: no scenario %q: there are share, outage, exact, hot, cold and hook\n", name)
			os.Exit(2)
		}
	}
	logging.Disable()
	s := newServer()
	defer s.close()
	for _, name := range names {
		scenarios[name](s)
	}
}

// check ends the run by a panic, so that the server is stopped on the way out.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
