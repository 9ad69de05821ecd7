// Package backend holds what an engine asks of the servers behind it: a [Store]
// for cluster limits, and a [Spool] for queued calls. Package redisx has both.
package backend

import (
	"context"
	"time"

	"github.com/spillway/spillway/config"
)

// Store holds the limits that instances share. Package redisx has one.
// Its methods are called concurrently, on the path of every limited call.
type Store interface {
	// Take spends q.Cost tokens, or says when to come back. An error means
	// that the store is away, and the engine then follows Config.Cluster; it
	// must come within tens of milliseconds, and at once while the outage lasts.
	Take(ctx context.Context, q Quota) (Grant, error)
	// Refund gives back a granted Take whose call a later step refused. It
	// must not wait for the network.
	Refund(q Quota)
	// Health reports what is known without waiting for the network.
	Health() StoreHealth
	// Start is called once, by the engine that the store was given to, with
	// Config.Service. Background work may run until stop is called.
	Start(service string) (stop func())
}

// Quota is one call's claim on one shared limit.
type Quota struct {
	// Limit names the limit, the same on every instance and across changes of
	// its rate. It includes Config.Service.
	Limit string
	// Key tells the limit's clients apart, and may be empty. It is text from
	// the wire, of any length, and may be a secret.
	Key string
	// Algorithm is TokenBucket or SlidingWindow.
	Algorithm config.Algorithm
	Rate      config.Rate
	// Burst is the size of the bucket, or the count of the window.
	Burst int
	// Cost is between 1 and Burst.
	Cost int
	// Now is the local time of the call, which saves a reading of the clock.
	Now time.Time
}

// Grant is a Store's answer.
type Grant struct {
	OK bool
	// RetryAfter is, for a refusal, the time until the claim could be granted.
	RetryAfter time.Duration
	// Remaining is, for a claim that is granted, the tokens last known to be left,
	// and Refill the time until there are more.
	Remaining int
	Refill    time.Duration
}

// StoreHealth is what a Store knows of itself.
type StoreHealth struct {
	// Err is why the store is away, or nil.
	Err error
	// Instances is the last known number of instances of the service, or 0.
	Instances int
}
