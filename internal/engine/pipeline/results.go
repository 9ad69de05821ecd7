package pipeline

import (
	"slices"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/config"
)

func ApplyResults(r *config.Results, result *classify.Result) {
	if r == nil || result.Reason != "" {
		return
	}
	has := func(statuses []classify.Status) bool {
		return slices.Contains(statuses, result.Status) || result.Code != classify.OK && slices.Contains(statuses, result.Code)
	}
	switch {
	case has(r.Success):
		result.Class, result.Retry = classify.Success, false
	case has(r.Failure):
		result.Class, result.Downstream = classify.Failure, false
	case has(r.Ignore):
		result.Class = classify.Ignored
	}
	result.Retry = (result.Retry || has(r.Retry)) && !has(r.NoRetry)
}
