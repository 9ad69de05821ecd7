// Package compat tests Spillway with the routers, clients and interceptors that
// people run beside it. It is a module of its own, so that none of them reaches
// a user's build. Run it with `go -C compat test ./...`.
package compat
