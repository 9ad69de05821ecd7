// Package drill rehearses outages against a running service: a dependency
// turns slow, a dependency dies, or traffic bursts. It is the whole of
// `spillway drill`, for programs and tests that start their own services.
//
// It links a load generator, a proxy and a plotting library, so a service
// should not import it. docs/command.md describes the file that it reads.
package drill

import (
	"net/http"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/load"
)

// Plan is a drill file.
type Plan struct {
	// Timeout is how long a caller waits for an answer. Default: 5s.
	Timeout time.Duration `yaml:"timeout"`
	// Calm is how long the service must be well for, to count as well before a
	// fault and as recovered after it. Default: 2s.
	Calm time.Duration `yaml:"calm"`
	// Settle is how long a drill waits for that calm to begin. Default: 1m.
	Settle time.Duration `yaml:"settle"`
	// Load names the streams of calls that run all through every drill.
	Load map[string]Load `yaml:"load"`
	// Dependencies names what can be made to fail.
	Dependencies map[string]Dependency `yaml:"dependencies"`
	Drills       []Drill               `yaml:"drills"`
}

// Load is one stream of calls.
type Load struct {
	// URL is http(s)://host/path or grpc(s)://host:port/pkg.Service/Method.
	URL  string `yaml:"url"`
	Rate Rate   `yaml:"rate"`
	// Method defaults to GET, or to POST if there is a body.
	Method  string            `yaml:"method"`
	Headers map[string]string `yaml:"headers"`
	// Body is the HTTP body, or the gRPC request as JSON.
	Body string `yaml:"body"`
	// Variants, if set, replaces {n} in URL and Body by 1 to Variants in turn.
	Variants int `yaml:"variants"`
	// Protoset is a file of descriptors, for a gRPC server without reflection.
	Protoset string `yaml:"protoset"`
}

func (l Load) target(timeout time.Duration) load.Target {
	header := http.Header{}
	for name, value := range l.Headers {
		header.Set(name, value)
	}
	return load.Target{
		URL: l.URL, Method: l.Method, Header: header, Body: l.Body,
		Variants: l.Variants, Protoset: l.Protoset, Timeout: timeout,
	}
}

// Dependency says how to bring a fault: give Policy, or Listen and Upstream.
type Dependency struct {
	// Policy is the file that the calling service follows. A fault is written
	// into its Rule for as long as it lasts.
	Policy string `yaml:"policy"`
	// Listen is the address of a proxy to Upstream, through which the service
	// must reach the dependency.
	Listen   string `yaml:"listen"`
	Upstream string `yaml:"upstream"`
	// Rule is the outbound rule that governs the calls. Default: the
	// dependency's own name.
	Rule string `yaml:"rule"`
	// Status is the URL of the calling service's status page, which shows the
	// rule's breaker and counts.
	Status string `yaml:"status"`
}

// Drill is one rehearsal. It sets one of Slow, Dead and Burst.
type Drill struct {
	Name string `yaml:"name"`
	// Slow names a dependency whose calls are held back by Delay.
	Slow  string        `yaml:"slow"`
	Delay time.Duration `yaml:"delay"`
	// Dead names a dependency whose connections break.
	Dead string `yaml:"dead"`
	// Burst names a load whose rate is multiplied by Times. Default: 10.
	Burst string  `yaml:"burst"`
	Times float64 `yaml:"times"`
	// For is how long the fault lasts. Default: 10s.
	For time.Duration `yaml:"for"`
	// Rates replaces the rates of some loads, for this drill.
	Rates  map[string]Rate `yaml:"rates"`
	Expect Expect          `yaml:"expect"`
}

// Dependency returns the name of the dependency that fails, or "" for a burst.
func (d Drill) Dependency() string { return d.Slow + d.Dead }

// Expect is what must hold for a drill to pass. What is left out is not checked.
type Expect struct {
	// BreakerOpens is the most time from the fault's start to the trip.
	BreakerOpens time.Duration `yaml:"breaker_opens"`
	// Recovers is the most time from the fault's end until every load is
	// answered as before, with the breaker closed.
	Recovers time.Duration `yaml:"recovers"`
	// Stampede is the most that the dependency may be sent in a second after
	// the fault, as a share of what it was sent before.
	Stampede Ratio `yaml:"stampede"`
	// Load is what each named load must see.
	Load map[string]ExpectLoad `yaml:"load"`
}

// ExpectLoad is what one load must see.
type ExpectLoad struct {
	// Success is the least share of calls that succeed, both during the fault
	// and from its start to the drill's end. A refusal counts as a failure,
	// except in the load that bursts.
	Success Ratio `yaml:"success"`
	// P99 bounds the latency of those same calls, during the fault.
	P99 time.Duration `yaml:"p99"`
	// Fallback requires some answers that are marked as from a fallback.
	Fallback bool `yaml:"fallback"`
	// RetryAfter requires refusals, each of which says when to come back.
	RetryAfter bool `yaml:"retry_after"`
	// Admitted is the rate of successes during the fault, within 10%. The
	// first second is left out, as a limit may allow a burst.
	Admitted Rate `yaml:"admitted"`
}

// Rate is in calls a second. A file writes it as a policy does: 100/s.
type Rate float64

// Ratio is a share. A file writes it as a policy does: 30% or 0.3.
type Ratio float64
