package balance

import "github.com/spillway/spillway/classify"

// Outcome is what an attempt says of its replica.
type Outcome uint8

// The outcomes.
const (
	// Unknown says nothing, as when the attempt was never made.
	Unknown Outcome = iota
	// Abandoned is a call that its caller stopped waiting for, or gave too little time.
	Abandoned
	Success
	// Declined is a sound answer to a wrong call. Its speed means nothing.
	Declined
	// Refused is a replica's turning the call away. It counts against the replica
	// as a failure does, but is no reason to leave the place.
	Refused
	Failure
	Timeout
)

func (o Outcome) failed() bool { return o >= Refused }

// OutcomeOf returns what a verdict says of the replica.
func OutcomeOf(v classify.Verdict) Outcome {
	class := v.Result.Class
	switch {
	case v.Blame == classify.Healthy && class == classify.Success:
		return Success
	case v.Blame == classify.Healthy:
		return Declined
	case v.Blame == classify.Dependency && class == classify.Timeout:
		return Timeout
	case v.Blame == classify.Dependency:
		return Failure
	case class == classify.Timeout || class == classify.Cancelled:
		return Abandoned
	case v.Result.Refused():
		return Refused
	}
	return Unknown
}
