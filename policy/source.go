package policy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/spillway/spillway/internal/engine"
)

// Source is where a policy comes from: a file, or a config centre such as
// package etcdx. Give one to Follow.
type Source interface {
	// Watch calls deliver with the current policy, then with each change,
	// one call at a time, until ctx ends. It passes an error in place of a
	// policy that it cannot read. If the first delivery is an error or a bad
	// policy with no spare, Follow fails; later ones keep the last good policy in force.
	// deliver returns nil if the document is now in force.
	Watch(ctx context.Context, deliver func(Document, error) error)
}

// Document is one version of a policy, as YAML or JSON.
type Document struct {
	// Name says where it came from, in errors and on the status page.
	Name string
	// Version defaults to a short hash of Data.
	Version string
	Data    []byte
	// HasSpare says that if this is refused as the first policy, the source will
	// at once deliver another or an error, so that Follow should not fail yet.
	HasSpare bool
}

func (d Document) origin() engine.Origin {
	if d.Version == "" && d.Data != nil {
		d.Version = fmt.Sprintf("%.6x", sha256.Sum256(d.Data))
	}
	return engine.Origin{Source: d.Name, Version: d.Version}
}

// Open loads a policy file, and follows its changes until Close.
func Open(path string, opts ...Option) (*Engine, error) {
	return Follow(fileSource(path), opts...)
}

// Follow takes its policy from source, and follows its changes until Close.
func Follow(source Source, opts ...Option) (*Engine, error) {
	e := newEngine(opts)
	f := follower{engine: e.core(), first: make(chan error, 1)}
	e.core().Go(func(ctx context.Context) {
		source.Watch(ctx, f.deliver)
		if !f.delivered {
			f.first <- errors.New("spillway: the source ended without a policy")
		}
	})
	if err := <-f.first; err != nil {
		e.core().Abort()
		return nil, err
	}
	return e, nil
}

// follower hands a source's documents to an engine.
type follower struct {
	engine *engine.Engine
	// first gets what came of the first policy, and delivered is set then.
	first     chan error
	delivered bool
}

func (f *follower) deliver(doc Document, err error) error {
	var cfg Config
	if err == nil {
		cfg, err = ParseFile(doc.Name, doc.Data)
	}
	switch {
	case f.delivered && f.engine.Policy() == nil:
		return errors.New("spillway: the engine did not start")
	case f.delivered && err != nil:
		f.engine.RefusePolicy(err)
		return err
	case f.delivered:
		return f.engine.Reload(cfg, doc.origin())
	case err == nil:
		err = f.engine.Start(cfg, doc.origin())
	}
	if err == nil || !doc.HasSpare {
		f.delivered = true
		f.first <- err
	}
	return err
}
