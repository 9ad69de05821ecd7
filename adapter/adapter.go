// Package adapter puts a policy on a transport of your own, such as a message
// queue. Packages httpmw and grpcint are built on it.
//
// For a call that comes in, describe it in a [Call], ask [Admit], and end the
// [Admission] with how it went. For one that goes out, give [Send] a [Transport]
// that makes one attempt. Rules match both by `func:`. The adapter reports facts,
// and the engine decides everything else. Package contract describes the types.
package adapter

import (
	"context"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/internal/engine"
	"github.com/spillway/spillway/internal/engine/outbound"
	"github.com/spillway/spillway/policy"
)

// Send makes an outbound call under its rule. It calls transport once for each
// attempt, which may be none. If the reply has a Permit, the adapter must end it.
func Send[Q, A any](ctx context.Context, e *policy.Engine, call *Call, request Q, transport Transport[Q, A]) Reply[A] {
	return outbound.Send(ctx, (*engine.Engine)(e).Outbound(), call, request, transport)
}

// Require has every later policy checked by the adapter of a protocol, for what
// only it can know. A fault in the policy in force is reported as a failed reload.
func Require(e *policy.Engine, protocol policy.Protocol, check func(policy.Config) error) {
	(*engine.Engine)(e).Require(protocol, check)
}

// Call describes one call: its name, and its traits.
type Call = contract.Call

// Transport makes one attempt at an outbound call.
type Transport[Q, A any] = contract.Transport[Q, A]

// Attempt is what a Transport must know of, and tell the peer about, one attempt.
type Attempt = contract.Attempt

// Reply is how an attempt, or a whole call, turned out.
type Reply[A any] = contract.Reply[A]

// Permit is what a call holds while its body or stream goes on.
type Permit[A any] = contract.Permit[A]

// What only some adapters need.
type (
	Message     = contract.Message
	Scrub       = contract.Scrub
	Clock       = contract.Clock
	Pacer       = contract.Pacer
	Fingerprint = contract.Fingerprint
	Kept        = contract.Kept
	Headroom    = contract.Headroom

	Discarder[A any]    = contract.Discarder[A]
	Faulter[Q, A any]   = contract.Faulter[Q, A]
	Copier[Q any]       = contract.Copier[Q]
	Attributor[Q any]   = contract.Attributor[Q]
	Keeper[Q, A any]    = contract.Keeper[Q, A]
	Defaulter[Q, A any] = contract.Defaulter[Q, A]
	Queuer[Q, A any]    = contract.Queuer[Q, A]
	Fielder[Q any]      = contract.Fielder[Q]
	Orderer[Q any]      = contract.Orderer[Q]
)

// MaxKept is the size in bytes of the largest answer that is kept, and of the
// largest request that is queued.
const MaxKept = contract.MaxKept
