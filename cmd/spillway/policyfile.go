package main

import (
	"io"
	"os"

	"github.com/spillway/spillway/policy"
)

// parsePolicyAt returns a *policy.ConfigError for a file that it could read
// and that is not a valid policy.
func parsePolicyAt(path string) (policy.Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return policy.Config{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, policy.MaxSize+1))
	if err != nil {
		return policy.Config{}, err
	}
	return policy.ParseFile(path, data)
}
