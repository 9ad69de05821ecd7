// Spender is a program with no service. It spends what it can of a cluster limit
// of ten an hour. Its arguments are Redis's address and the limit's name.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

func main() {
	store := redisx.NewStore(redis.NewClient(&redis.Options{Addr: os.Args[1]}), redisx.WithTimeout(time.Minute))
	defer store.Start("")()
	quota := policy.Quota{Limit: os.Args[2], Rate: policy.Rate{Count: 10, Per: time.Hour}, Burst: 10, Cost: 1}
	granted := 0
	for range 20 {
		if grant, _ := store.Take(context.Background(), quota); grant.OK {
			granted++
		}
	}
	fmt.Printf("granted %d, as one of %d\n", granted, store.Health().Instances)
}
