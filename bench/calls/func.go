package main

import (
	"context"
	"errors"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/spillway/spillway/policy"
)

type product struct{ ID int }

var errDown = errors.New("down")

func (c *callee) load(ctx context.Context) (product, error) {
	if c.fails(ctx) {
		return product{}, errDown
	}
	return product{1}, nil
}

func funcRows() []row {
	return rowsFor("Do", clientScenarios, oursFunc, func(s scenario) []contender {
		if s == hedged || s == fallsBack {
			return []contender{failsafeFunc(s)}
		}
		return []contender{failsafeFunc(s), glueFunc(s)}
	})
}

func oursFunc(s scenario, w watcher) contender {
	return contend("ours", s, func(done *cleanup) func(*callee) caller {
		rule := settings(policy.Outbound, s)
		rule.Func = []string{"db.*"}
		engine := newEngine(done, policy.Outbound, w, rule)
		return func(c *callee) caller {
			load := c.load
			return func(ctx context.Context) bool {
				_, err := policy.Do(ctx, engine, "db.product", load)
				return err != nil
			}
		}
	})
}

func failsafeFunc(s scenario) contender {
	return contend("failsafe", s, func(*cleanup) func(*callee) caller {
		executor := failsafe.With(failsafePolicies(policy.Outbound, s, retrypolicy.NewBuilder[product](), product{})...)
		return func(c *callee) caller {
			load := func(e failsafe.Execution[product]) (product, error) { return c.load(e.Context()) }
			return func(ctx context.Context) bool {
				_, err := executor.WithContext(ctx).GetWithExecution(load)
				return err != nil
			}
		}
	})
}

func glueFunc(s scenario) contender {
	return contend("glue", s, func(*cleanup) func(*callee) caller {
		g := newGlue(policy.Outbound, s)
		return func(c *callee) caller {
			return func(ctx context.Context) bool {
				ctx, cancel := s.deadline(ctx)
				defer cancel()
				var err error
				for range 3 {
					err = g.guard(func() error { _, err := c.load(ctx); return err })
					if !errors.Is(err, errDown) {
						break
					}
				}
				return err != nil
			}
		}
	})
}
