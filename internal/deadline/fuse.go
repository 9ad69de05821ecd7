package deadline

import (
	"context"
	"errors"
	"sync"
)

// fuse is a parent that can be made to time out. Package context hands a
// parent's error on to its children, and has no other way to give them
// DeadlineExceeded before their deadline.
type fuse struct {
	context.Context
	done chan struct{}

	blown sync.Once
	err   error
	// tell ends the one child.
	tell func()
}

// withFuse is context.WithCancelCause, but a cause of DeadlineExceeded is the
// error too, in the context and in all that derive from it.
func withFuse(parent context.Context) (context.Context, context.CancelCauseFunc) {
	f := &fuse{Context: parent, done: make(chan struct{})}
	ctx, cancel := context.WithCancelCause(f)
	passOn := func() { f.blow(parent.Err()) }
	unwatch := context.AfterFunc(parent, passOn)
	if parent.Err() != nil {
		passOn()
	}
	return ctx, func(cause error) {
		if unwatch(); errors.Is(cause, context.DeadlineExceeded) {
			f.blow(cause)
		}
		cancel(cause)
	}
}

func (f *fuse) blow(err error) {
	f.blown.Do(func() {
		f.err = err
		close(f.done)
		f.tell()
	})
}

func (f *fuse) Done() <-chan struct{} { return f.done }

func (f *fuse) Err() error {
	select {
	case <-f.done:
		return f.err
	default:
		return nil
	}
}

// AfterFunc spares package context a goroutine.
func (f *fuse) AfterFunc(tell func()) (stop func() bool) {
	f.tell = tell
	return func() bool { return true }
}
