package policy_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/spillway/spillway/policy"
)

func ExampleDo() {
	engine, err := policy.New(policy.Config{Outbound: policy.Section{Rules: []policy.Rule{{
		Name:   "database",
		Func:   []string{"db.*"},
		Limits: []policy.Limit{{Rate: policy.Rate{Count: 1, Per: time.Hour}}},
	}}}})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	load := func(context.Context) (string, error) { return "kettle", nil }
	for range 2 {
		product, err := policy.Do(context.Background(), engine, "db.product", load)
		if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
			fmt.Println(rejection.Reason, "by", rejection.Rule)
			continue
		}
		fmt.Println(product)
	}
	// Output:
	// kettle
	// rate_limited by database
}
