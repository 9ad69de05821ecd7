// Package script runs Lua scripts on Redis at most once and within a time
// limit, whatever the options of the client.
package script

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// tryAgainAfter is the pause before a command that met a migrating slot is sent again.
const tryAgainAfter = 10 * time.Millisecond

// Script stands in for redis.Script, whose commands the client may repeat.
type Script struct{ source, hash string }

// New returns the script that has this source.
func New(source string) *Script {
	sum := sha1.Sum([]byte(source))
	return &Script{source, hex.EncodeToString(sum[:])}
}

// Command is a call of a script that the client will not send again after an
// error, when it may have run already and would charge twice.
type Command struct {
	*redis.Cmd
	script *Script
}

// NoRetry overrides the method of redis.Cmd that the client consults.
func (*Command) NoRetry() bool { return true }

// Command takes the script's keys, then its other arguments.
func (s *Script) Command(keys int, args ...any) *Command {
	all := append(append(make([]any, 0, 3+len(args)), "evalsha", s.hash, keys), args...)
	return &Command{redis.NewCmd(context.Background(), all...), s}
}

// Execute runs commands and leaves each one's result in it. Those whose script
// the server has forgotten have provably not run, and are sent with its source.
func Execute(ctx context.Context, client redis.UniversalClient, commands ...*Command) {
	ctx = WithExempt(ctx)
	roundTrip(ctx, client, commands)
	var again []*Command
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

func roundTrip(ctx context.Context, client redis.UniversalClient, commands []*Command) {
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

// Within returns what call does, unless ctx or the timeout ends first. The
// client cannot be relied on for that: by default it reads on past a context's
// deadline. An abandoned call ends when the client gives up or is closed.
func Within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(WithExempt(ctx), timeout, TimeoutError(timeout))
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

// Run executes one command within a timeout, and returns its result. While its
// slot moves between nodes, Redis turns it away unrun, and it is sent again.
func Run(ctx context.Context, client redis.UniversalClient, timeout time.Duration, c *Command) (any, error) {
	reply, err := Within(ctx, timeout, func(ctx context.Context) (any, error) {
		Execute(ctx, client, c)
		for redis.IsTryAgainError(c.Err()) && Sleep(ctx, tryAgainAfter) {
			c.Cmd = redis.NewCmd(ctx, c.Args()...)
			Execute(ctx, client, c)
		}
		return c.Result()
	})
	if err != nil && ctx.Err() == nil {
		Rediscover(ctx, client)
	}
	return reply, err
}

// Rediscover has a cluster client look, in the background, for a replica that
// has taken over. By itself it does that as it retries, which commands forbid.
func Rediscover(ctx context.Context, client redis.UniversalClient) {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
}

// TimeoutError says that Redis was silent for so long.
type TimeoutError time.Duration

func (e TimeoutError) Error() string {
	return fmt.Sprintf("no answer from Redis within %v", time.Duration(e))
}

// Sleep reports whether the whole time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
