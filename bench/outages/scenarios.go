package main

import (
	"math"
	"math/rand/v2"
	"time"
)

// scenario is one kind of failure. It has a row for each of its protocols.
type scenario struct {
	name      string
	protocols []protocol
	draw      func(dice) trial
}

const (
	ms = time.Millisecond
	// warmUp is the healthy time before a fault.
	warmUp = time.Second
	// A rate is in calls a second.
	slowestRate, fastestRate = 1, 10_000
	// busyRate is the least at which 2% of an outage of 30 s leaves room for its probes.
	busyRate = 100
)

var resources = []string{"reports", "accounts", "orders", "items", "carts", "prices", "reviews", "users"}

var scenarios = []scenario{
	{"Blip of 20 ms to 2 s", all, func(d dice) trial { return d.outage(erring, d.lasting(20*ms, 2*time.Second), slowestRate) }},
	{"Restart of 0.2 to 10 s", all, func(d dice) trial { return d.outage(dead, d.lasting(200*ms, 10*time.Second), slowestRate) }},
	{"Outage of 30 to 60 s", all, func(d dice) trial { return d.outage(erring, d.lasting(30*time.Second, time.Minute), busyRate) }},
	{"Outage of 1 to 10 min", all, func(d dice) trial { return d.outage(erring, d.lasting(time.Minute, 10*time.Minute), slowestRate) }},
	{"Outage of eight endpoints", all, func(d dice) trial {
		tr := d.outage(erring, d.lasting(30*time.Second, time.Minute), busyRate)
		each := tr.flows[0].rate / float64(len(resources))
		tr.flows = nil
		for _, name := range resources {
			tr.flows = append(tr.flows, flow{endpoint: name, rate: each})
		}
		return tr
	}},
	{"Hang of 5 to 60 s", all, func(d dice) trial {
		tr := d.outage(hung, d.lasting(5*time.Second, time.Minute), slowestRate)
		tr.flows[0].timeout = d.lasting(500*ms, 2*time.Second)
		return tr
	}},
	{"Five blips", all, func(d dice) trial {
		const blips = 5
		length := d.lasting(100*ms, 2*time.Second)
		period := length + d.lasting(length, time.Minute)
		tr := d.healthy(warmUp+blips*period, slowestRate)
		for i := range time.Duration(blips) {
			tr.faults = append(tr.faults, fault{kind: erring, from: warmUp + i*period, length: length})
		}
		return tr
	}},
	{"Outage two proxies away", networked, func(d dice) trial {
		d.mostCalls /= 2
		tr := d.outage(erring, d.lasting(200*ms, 30*time.Second), slowestRate)
		tr.proxies = 2
		return tr
	}},
	{"Lost connection", networked, func(d dice) trial {
		tr := d.healthy(warmUp+2*time.Second, busyRate)
		tr.latency = d.lasting(100*ms, 500*ms)
		tr.faults = []fault{{kind: cut, from: warmUp}}
		return tr
	}},
	{"A fifth to 70% fail at random", all, func(d dice) trial {
		tr := d.outage(flaky, 20*time.Second, busyRate/2)
		tr.faults[0].share = d.between(0.2, 0.7)
		return tr
	}},
	{"One broken endpoint of two", all, func(d dice) trial {
		tr := d.outage(erring, d.lasting(10*time.Second, time.Minute), busyRate/2)
		rate, share := tr.flows[0].rate, d.between(0.3, 0.95)
		tr.flows = []flow{{endpoint: resources[0], rate: share * rate}, {endpoint: resources[1], rate: (1 - share) * rate}}
		tr.faults[0].endpoint = resources[0]
		return tr
	}},
}

// dice draws the figures of a trial of about mostCalls calls, at most.
type dice struct {
	*rand.Rand
	mostCalls float64
}

// between draws evenly on a logarithmic scale.
func (d dice) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d dice) lasting(low, high time.Duration) time.Duration {
	return time.Duration(d.between(float64(low), float64(high)))
}

// healthy draws steady traffic to one endpoint.
func (d dice) healthy(length time.Duration, leastRate float64) trial {
	rate := d.between(leastRate, max(leastRate, min(fastestRate, d.mostCalls/length.Seconds())))
	return trial{
		flows: []flow{{endpoint: resources[0], rate: rate}}, length: length,
		latency: d.lasting(ms, 50*ms), idempotent: d.IntN(2) == 0,
	}
}

// outage draws one fault, and then half as long again of health, or 2 s.
func (d dice) outage(kind faultKind, length time.Duration, leastRate float64) trial {
	tr := d.healthy(warmUp+length+max(length/2, 2*time.Second), leastRate)
	tr.faults = []fault{{kind: kind, from: warmUp, length: length}}
	return tr
}
