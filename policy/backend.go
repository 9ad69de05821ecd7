package policy

import "github.com/spillway/spillway/backend"

// What stands behind cluster limits and the queue. Package backend describes
// them, and package redisx implements them.
type (
	Store       = backend.Store
	StoreHealth = backend.StoreHealth
	Quota       = backend.Quota
	Grant       = backend.Grant
	Spool       = backend.Spool
	QueuedCall  = backend.QueuedCall
	Replayer    = backend.Replayer
)

var (
	// ErrQueued reports that a call was not made now, but is stored for a worker
	// to replay.
	ErrQueued = backend.ErrQueued
	// ErrUndeliverable marks a replay that failed for good.
	ErrUndeliverable = backend.ErrUndeliverable
	// ErrSetAside marks a replay whose failure may be that call's alone.
	ErrSetAside = backend.ErrSetAside
)
