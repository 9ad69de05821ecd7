package engine

import (
	"time"

	"github.com/spillway/spillway/adapter/contract"
	"github.com/spillway/spillway/config"
)

// Force has a rule refuse every call with a rejection, through reloads too, or
// ends that if it is nil. It is for package policytest.
func (e *Engine) Force(direction config.Direction, rule string, rejection *contract.Rejection) {
	e.reloading.Lock()
	defer e.reloading.Unlock()
	policy := e.Policy()
	policy.Force(direction, rule, rejection)
	e.env.Routes.Publish(policy.Written, policy.Config, time.Now())
}
