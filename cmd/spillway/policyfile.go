package main

import "github.com/spillway/spillway/policy"

// parsePolicyAt returns a *policy.ConfigError for a file that it could read
// and that is not a valid policy.
func parsePolicyAt(path string) (policy.Config, error) {
	data, err := readDraft(path)
	if err != nil {
		return policy.Config{}, err
	}
	return policy.ParseFile(path, data)
}
