package policy

import "context"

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
