package main

import (
	"context"
	"time"
)

// overloads are the rows in which something has more calls than it can take, or
// only seems to.
var overloads = []scenario{
	{"Flood of 3× on a dependency", all, func(d dice) trial {
		tr, capacity := d.pooled(stubborn)
		const flood = 10 * time.Second
		tr.length = warmUp + flood + 5*time.Second
		tr.flows = []flow{
			{endpoint: resources[0], rate: capacity / 2, until: warmUp, timeout: time.Second},
			{endpoint: resources[0], rate: 3 * capacity, from: warmUp, until: warmUp + flood, timeout: time.Second},
			{endpoint: resources[0], rate: capacity / 2, from: warmUp + flood, timeout: time.Second, bystander: true},
		}
		return tr
	}},
	{"Avalanche: 50 ms to 5 s", all, func(d dice) trial {
		rate := d.between(50, 100)
		return trial{
			flows: []flow{
				{endpoint: resources[0], rate: rate, timeout: 10 * time.Second},
				{rate: rate, timeout: time.Second, bystander: true},
			},
			length: 20 * time.Second, latency: 50 * ms, workers: 100,
			faults: []fault{{kind: slow, from: 2 * warmUp, length: 15 * time.Second, latency: 5 * time.Second}},
		}
	}},
	{"Five times slower, with room", all, func(d dice) trial {
		tr := d.outage(slow, 5*time.Second, busyRate)
		tr.faults[0].latency, tr.flows[0].bystander = 5*tr.latency, true
		return tr
	}},
	{"A peer sheds one endpoint of two", networked, func(d dice) trial {
		tr := d.floodBesideQuiet()
		tr.peerSheds = true
		return tr
	}},
	{"Server: one route of two is flooded", networked, func(d dice) trial {
		tr := d.floodBesideQuiet()
		tr.guardServer = true
		return tr
	}},
	{"Server: a spike of patient calls", networked, func(d dice) trial {
		tr, capacity := d.pooled(heedful)
		tr.guardServer, tr.length = true, warmUp+5*time.Second
		tr.flows = []flow{
			{endpoint: resources[0], rate: capacity / 2, timeout: 30 * time.Second, bystander: true},
			{endpoint: resources[0], rate: d.between(1, 3) * capacity, from: warmUp, until: warmUp + time.Second, timeout: 30 * time.Second, bystander: true},
		}
		return tr
	}},
}

func (d dice) floodBesideQuiet() trial {
	tr, capacity := d.pooled(heedful)
	tr.length = warmUp + 5*time.Second
	tr.flows = []flow{
		{endpoint: resources[0], rate: d.between(2, 5) * capacity, from: warmUp, timeout: 500 * ms},
		{endpoint: resources[1], rate: busyRate, timeout: 500 * ms, bystander: true},
	}
	return tr
}

// A manner says what a pool does with a waiting call whose caller has gone.
type manner bool

const (
	heedful  manner = false
	stubborn manner = true
)

// pooled draws a dependency whose first endpoint serves a few calls at a time, and
// returns how many that is in a second.
func (d dice) pooled(m manner) (_ trial, capacity float64) {
	size, latency := 4+d.IntN(5), d.lasting(20*ms, 50*ms)
	return trial{latency: latency, newService: func() service {
		slots := make(chan struct{}, size)
		return func(ctx context.Context, endpoint string) error {
			if m == stubborn {
				done := make(chan struct{})
				go func() {
					slots <- struct{}{}
					time.Sleep(latency)
					<-slots
					close(done)
				}()
				return await(ctx, done)
			}
			if endpoint == resources[0] {
				if err := take(ctx, slots); err != nil {
					return err
				}
				defer func() { <-slots }()
			}
			time.Sleep(latency)
			return ctx.Err()
		}
	}}, float64(size) / latency.Seconds()
}

func take(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func await[T any](ctx context.Context, done <-chan T) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
