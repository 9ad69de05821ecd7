package redisx

import (
	"context"
	"crypto/sha1"
	_ "embed" // For the scripts.
	"encoding/hex"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed lua/aside.lua
	asideSource string
	//go:embed lua/bucket.lua
	bucketSource string
	//go:embed lua/window.lua
	windowSource string
	//go:embed lua/census.lua
	censusSource string
	//go:embed lua/enqueue.lua
	enqueueSource string
	//go:embed lua/fetch.lua
	fetchSource string
	//go:embed lua/move.lua
	moveSource string
	//go:embed lua/settings.lua
	settingsSource string

	asideScript    = newScript(asideSource)
	bucketScript   = newScript(bucketSource)
	windowScript   = newScript(windowSource)
	censusScript   = newScript(censusSource)
	enqueueScript  = newScript(enqueueSource)
	fetchScript    = newScript(fetchSource)
	moveScript     = newScript(moveSource)
	settingsScript = newScript(settingsSource)
)

// script stands in for redis.Script, whose commands the client may repeat.
type script struct{ source, hash string }

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source))
	return &script{source, hex.EncodeToString(sum[:])}
}

// command is a call of a script that the client will not send again after an
// error, when it may have run already and would charge twice.
type command struct {
	*redis.Cmd
	script *script
}

// NoRetry overrides the method of redis.Cmd that the client consults.
func (*command) NoRetry() bool { return true }

// command takes the script's keys, then its other arguments.
func (s *script) command(keys int, args ...any) *command {
	all := append(append(make([]any, 0, 3+len(args)), "evalsha", s.hash, keys), args...)
	return &command{redis.NewCmd(context.Background(), all...), s}
}

// execute runs commands and leaves each one's result in it. Those whose script
// the server has forgotten have provably not run, and are sent with its source.
func execute(ctx context.Context, client redis.UniversalClient, commands ...*command) {
	roundTrip(ctx, client, commands)
	var again []*command
	for _, c := range commands {
		if redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			c.Cmd = redis.NewCmd(ctx, append([]any{"eval", c.script.source}, c.Args()[2:]...)...)
			again = append(again, c)
		}
	}
	if len(again) > 0 {
		roundTrip(ctx, client, again)
	}
}

func roundTrip(ctx context.Context, client redis.UniversalClient, commands []*command) {
	if len(commands) == 1 {
		commands[0].SetErr(client.Process(ctx, commands[0]))
		return
	}
	pipe := client.Pipeline()
	for _, c := range commands {
		_ = pipe.Process(ctx, c) // This only queues it.
	}
	_, _ = pipe.Exec(ctx) // Each command holds its own error.
}

// within returns what call does, unless ctx or the timeout ends first. The
// client cannot be relied on for that: by default it reads on past a context's
// deadline. An abandoned call ends when the client gives up or is closed.
func within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timeoutError(timeout))
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := call(ctx)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// run executes one command within a timeout, and returns its result.
func run(ctx context.Context, client redis.UniversalClient, timeout time.Duration, c *command) (any, error) {
	reply, err := within(ctx, timeout, func(ctx context.Context) (any, error) {
		execute(ctx, client, c)
		return c.Result()
	})
	if err != nil && ctx.Err() == nil {
		rediscover(ctx, client)
	}
	return reply, err
}

// rediscover has a cluster client look, in the background, for a replica that
// has taken over. By itself it does that as it retries, which commands forbid.
func rediscover(ctx context.Context, client redis.UniversalClient) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
}

type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("no answer from Redis within %v", time.Duration(e))
}
