package main

import (
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/sony/gobreaker/v2"
)

// guard is a peer around a call.
type guard func(call func() error) error

// contender is a way to protect a client. Each client has one guard of its own.
type contender struct {
	name string
	// newGuard is nil for Spillway, which goes in through its adapters.
	newGuard func() guard
}

// The places in contenders of Spillway, and of no library.
const (
	ours = iota
	none
)

var contenders = [...]contender{
	ours: {name: "Spillway"},
	none: {"No library", func() guard { return unguarded }},
	{"gobreaker", func() guard {
		b := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{})
		return func(call func() error) error {
			_, err := b.Execute(func() (struct{}, error) { return struct{}{}, call() })
			return err
		}
	}},
	{"failsafe-go breaker", func() guard { return failsafe.With(circuitbreaker.NewWithDefaults[struct{}]()).Run }},
	{"failsafe-go throttler", func() guard { return failsafe.With(adaptivethrottler.NewWithDefaults[struct{}]()).Run }},
	{"failsafe-go limiter", func() guard { return failsafe.With(adaptivelimiter.NewWithDefaults[struct{}]()).Run }},
}

func unguarded(call func() error) error { return call() }
