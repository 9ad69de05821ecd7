package redisx

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx/internal/command"
	"github.com/spillway/spillway/redisx/internal/script"
)

// scoutFor bounds a search for a cluster's new layout.
const scoutFor = 5 * time.Second

// Hook protects a client's commands and pipelines under the outbound rule whose
// `func:` matches name:
//
//	client.AddHook(redisx.Hook(engine, "cache"))
//
// A miss is a healthy answer. Reads are retried by the policy, and a write only if
// Redis has provably not run it; the client's own retries are turned off. Timeouts
// hold whatever the client's options. Blocking commands, subscriptions and the
// commands of a Store or a Spool are left alone.
func Hook(engine *policy.Engine, name string, opts ...Option) redis.Hook {
	return &hook{engine: engine, name: name, heedsDeadlines: heedsDeadlines(newOptions(0, opts).client)}
}

type hook struct {
	engine *policy.Engine
	name   string
	// heedsDeadlines is set if the client is known to return at a context's deadline.
	heedsDeadlines bool
	// dials is set once the client has dialled, which a cluster's leaves to its nodes.
	dials, scouting atomic.Bool
	// chainer is the function of the client that builds its lasting chains of hooks.
	chainer atomic.Uintptr
}

// caller identifies the function that called the caller.
func caller() uintptr {
	var pc [1]uintptr
	const pastOwnFrames = 3
	runtime.Callers(pastOwnFrames, pc[:])
	frame, _ := runtime.CallersFrames(pc[:]).Next()
	return frame.Entry
}

func heedsDeadlines(client redis.UniversalClient) bool {
	switch client := client.(type) {
	case *redis.Client:
		o := client.Options()
		return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
	case *redis.ClusterClient:
		o := client.Options()
		return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
	}
	return false
}

func (h *hook) DialHook(next redis.DialHook) redis.DialHook {
	h.chainer.Store(caller())
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		h.dials.Store(true)
		return next(ctx, network, addr)
	}
}

// ProcessHook is also called for a chain that serves one command and has no DialHook,
// as for a cluster's DBSize. Its next may run the original, whatever it is given.
func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	t := &transport{
		hook: h, originalsOnly: caller() != h.chainer.Load(),
		next: func(ctx context.Context, commands []redis.Cmder) error { return next(ctx, commands[0]) },
	}
	return func(ctx context.Context, c redis.Cmder) error { return t.protect(ctx, []redis.Cmder{c}) }
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return (&transport{hook: h, next: next}).protect
}

// transport sends one command, or one pipeline. An attempt's answer is the commands
// that hold its results, which may be copies, or nil if it has none.
type transport struct {
	hook *hook
	next redis.ProcessPipelineHook
	// originalsOnly is set if next may leave a copy without its result.
	originalsOnly bool
}

// batch is the commands of one call.
type batch struct {
	commands []redis.Cmder
	// marked are the same, as the client is given them.
	marked []redis.Cmder
}

func (t *transport) protect(ctx context.Context, commands []redis.Cmder) error {
	kind := command.KindOf(commands)
	if kind == command.Session || kind == command.Blocking || script.Exempt(ctx) {
		return t.next(ctx, commands)
	}
	marked, all := mark(commands)
	call := adapter.Call{
		Protocol: policy.Func, Method: t.hook.name, SelfBounded: true, Idempotent: kind == command.Read,
		// Part of a pipeline may have run, whatever its error.
		Once: !all || kind == command.Write && len(commands) > 1,
	}
	reply := adapter.Send(ctx, t.hook.engine, &call, batch{commands, marked}, t)
	switch {
	case reply.Answer == nil:
		for _, c := range commands {
			c.SetErr(reply.Err)
		}
	case &reply.Answer[0] != &commands[0]:
		command.Fill(commands, reply.Answer)
	}
	return reply.Err
}

// mark keeps the client from repeating commands, and reports whether it could for all.
func mark(commands []redis.Cmder) (marked []redis.Cmder, all bool) {
	marked, all = make([]redis.Cmder, len(commands)), true
	for i, c := range commands {
		var ok bool
		marked[i], ok = command.Once(c)
		all = all && ok
	}
	return marked, all
}

// Copy implements adapter.Copier.
func (t *transport) Copy(b batch) (batch, bool) {
	if t.originalsOnly {
		return b, false
	}
	copies, ok := command.Copy(b.commands)
	if !ok {
		return b, false
	}
	marked, _ := mark(copies)
	return batch{copies, marked}, true
}

// Send implements adapter.Transport.
func (t *transport) Send(ctx context.Context, b batch, attempt adapter.Attempt) (reply adapter.Reply[[]redis.Cmder]) {
	// The client sets a new connection up through its hooks, within this call.
	ctx = script.WithExempt(ctx)
	deadline, bounded := ctx.Deadline()
	apart := attempt.Racing || bounded && !t.hook.heedsDeadlines
	if apart {
		b, apart = t.Copy(b)
	}
	if apart {
		reply.Answer, reply.Err = t.sendApart(ctx, b)
	} else {
		reply.Answer, reply.Err = b.commands, t.next(ctx, b.marked)
	}
	if reply.Err == nil || errors.Is(reply.Err, redis.Nil) {
		reply.Result = classify.Result{Class: classify.Success}
		return reply
	}
	if bounded && errors.Is(reply.Err, os.ErrDeadlineExceeded) && !time.Now().Before(deadline) {
		<-ctx.Done() // The socket's timer was a moment ahead of the context's.
		reply.Answer, reply.Err = nil, ctx.Err()
	}
	reply.Result = classify.Error(reply.Err)
	reply.Result.Unsent = reply.Result.Unsent || turnedAway(reply.Err)
	reply.Result.Retry = reply.Result.Retry || redis.IsReadOnlyError(reply.Err)
	if _, answered := errors.AsType[redis.Error](reply.Err); !answered && !errors.Is(reply.Err, context.Canceled) {
		t.scout(b.commands[0])
	}
	return reply
}

// sendApart waits for the client only until ctx ends. By default the client reads
// on past a deadline; it then ends by its own timeouts, and touches only the copies.
func (t *transport) sendApart(ctx context.Context, copies batch) ([]redis.Cmder, error) {
	done := make(chan error, 1)
	go func() { done <- t.next(ctx, copies.marked) }()
	select {
	case err := <-done:
		return copies.commands, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// turnedAway reports whether an error shows that the command has not run. One from
// within a script, which may have run in part, names the script.
func turnedAway(err error) bool {
	if errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted) {
		return true
	}
	for _, code := range [...]string{"LOADING ", "READONLY ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "max number of clients"} {
		if redis.HasErrorPrefix(err, code) {
			return !strings.Contains(err.Error(), "script")
		}
	}
	return false
}

// scout has a cluster client look for the node that has taken over a key. It does
// that only as it retries a command, so it is given a harmless one to retry.
func (t *transport) scout(failed redis.Cmder) {
	key, ok := command.Key(failed)
	if !ok || t.hook.dials.Load() || !t.hook.scouting.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer t.hook.scouting.Store(false)
		ctx, cancel := context.WithTimeout(script.WithExempt(context.Background()), scoutFor)
		defer cancel()
		_ = t.next(ctx, []redis.Cmder{redis.NewStatusCmd(ctx, "type", key)}) // Only the search matters.
	}()
}
