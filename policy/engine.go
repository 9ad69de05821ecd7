// Package policy holds a policy's types, and the engine that enforces it.
package policy

// Engine enforces one policy.
type Engine struct{}
