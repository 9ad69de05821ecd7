package etcdx

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	"github.com/spillway/spillway/policy"
)

// Version is one change to a service's policy.
type Version struct {
	// Number counts from 1, with no gaps.
	Number int `json:"number"`
	// Action is the kind of change.
	Action Action `json:"action"`
	// From is the version whose text this one repeats or edits. A push has none.
	From int `json:"from,omitempty"`
	// Switch and On say what a Switched version flipped, and to what.
	Switch string `json:"switch,omitempty"`
	On     bool   `json:"on,omitempty"`
	Note
	// Time is by the author's clock.
	Time time.Time `json:"time"`
	// Share is the part of the instances that it goes to. Below 1 the version
	// is a canary, and the other instances run the version numbered Stable.
	Share  policy.Ratio `json:"share"`
	Stable int          `json:"stable,omitempty"`
	// SHA256 is the digest of the policy's text, in hex.
	SHA256 string `json:"sha256"`
}

// Note says who made a change, and why.
type Note struct {
	// Author is required. Each field holds at most 1 KiB.
	Author string `json:"author"`
	Reason string `json:"reason"`
}

// Action is the kind of change that made a Version.
type Action string

// The actions, each named for the method of Centre that takes it.
const (
	Pushed     Action = "push"
	RolledBack Action = "rollback"
	Promoted   Action = "promote"
	Withdrawn  Action = "withdraw"
	Switched   Action = "switch"
)

// Canary reports whether the version goes to only some of the instances.
func (v Version) Canary() bool { return v.Share < 1 }

// stable returns the version that instances outside any canary run under v.
func (v Version) stable() int {
	if v.Canary() {
		return v.Stable
	}
	return v.Number
}

// numberFor returns the version that an instance runs while v is the latest.
// An instance's place in line depends on its name alone, so widening a share
// only ever adds instances.
func (v Version) numberFor(instance string) int {
	sum := sha256.Sum256([]byte(instance))
	place := float64(binary.BigEndian.Uint32(sum[:])) / (math.MaxUint32 + 1)
	if place < float64(v.Share) {
		return v.Number
	}
	return v.stable()
}
