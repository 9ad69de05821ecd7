package etcdx

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway/spillway/policy"
)

// The reasons for which a Centre refuses, to be found with errors.Is. Nothing
// has changed after any of them.
var (
	// ErrInvalid marks a policy that has faults, belongs to another service or
	// is too large to store.
	ErrInvalid = errors.New("the policy is refused")
	// ErrConflict marks a change that was based on a version that is no longer
	// the latest, or that makes no sense after it.
	ErrConflict = errors.New("conflict")
	// ErrNotFound marks a service, version or switch that does not exist.
	ErrNotFound = errors.New("not found")
)

var errNoService = errors.New("etcdx: the service's name is empty")

// maxNote bounds an author and a reason, which every instance reads often.
const maxNote = 1 << 10

// Centre reads and changes one service's policy. It is safe for concurrent
// use, from any number of processes. Each call waits for etcd until its context
// ends, so give that a deadline.
type Centre struct {
	// Client is required. A *clientv3.Client is one.
	Client clientv3.KV
	// Service is required.
	Service string
	// Prefix defaults to DefaultPrefix.
	Prefix string
}

// Draft is a policy to push.
type Draft struct {
	// Name labels the text in errors, as a file's name does.
	Name string
	// Text is a policy file. It is stored byte for byte.
	Text []byte
	// Base is the number of the version that the author last saw, or 0 for a
	// service's first. The push is refused unless that is still the latest.
	Base int
	// Share, if below 1, makes the version a canary. Default: 1, but it is
	// required during a canary, whose untried changes Text may well hold.
	Share policy.Ratio
}

// Push validates a policy and makes it the latest version. It takes the place
// of any canary.
func (c Centre) Push(ctx context.Context, draft Draft, note Note) (Version, error) {
	share := cmp.Or(draft.Share, 1)
	if !validShare(share) {
		return Version{}, shareError(share)
	}
	if err := c.validate(cmp.Or(draft.Name, c.Service), draft.Text); err != nil {
		return Version{}, err
	}
	return c.change(ctx, note, store.head, func(s store, latest Version) ([]Version, error) {
		if draft.Base == 0 && latest.Number > 0 {
			return nil, conflict(latest, "the push names no version as its base")
		}
		if draft.Base != latest.Number {
			return nil, conflict(latest, fmt.Sprintf("the push is based on version %d", draft.Base))
		}
		if draft.Share == 0 && latest.Number > 0 && latest.Canary() {
			return nil, fmt.Errorf("%w: version %d is a canary on %s of instances, so the push must give its share: %[3]s for the same instances, or 100%% for all. To change what the rest run, withdraw the canary first",
				ErrConflict, latest.Number, latest.Share)
		}
		if latest.Number == 0 && share < 1 {
			return nil, fmt.Errorf("%w: the first version must go to every instance, since the others have nothing to run", ErrConflict)
		}
		sum, err := s.putText(ctx, draft.Text)
		return []Version{{Action: Pushed, Share: share, Stable: latest.stable(), SHA256: sum}}, err
	})
}

// Rollback gives every instance the text of an earlier version, switches and
// all, as a new version. It ends any canary.
func (c Centre) Rollback(ctx context.Context, to int, note Note) (Version, error) {
	return c.change(ctx, note, store.pushed, func(s store, _ Version) ([]Version, error) {
		return c.repeat(ctx, s, to, Version{Action: RolledBack, Share: 1})
	})
}

// Promote widens a canary to a share of the instances: 1 for all of them. The
// canary must be the latest version.
func (c Centre) Promote(ctx context.Context, canary int, share policy.Ratio, note Note) (Version, error) {
	if !validShare(share) {
		return Version{}, shareError(share)
	}
	return c.change(ctx, note, store.pushed, func(s store, latest Version) ([]Version, error) {
		if err := isCanary(latest, canary); err != nil {
			return nil, err
		}
		if share <= latest.Share {
			return nil, fmt.Errorf("%w: version %d goes to %s of instances already", ErrConflict, canary, latest.Share)
		}
		return c.repeat(ctx, s, canary, Version{Action: Promoted, Share: share, Stable: latest.Stable})
	})
}

// Withdraw ends a canary, and returns its instances to the text that the others
// run. The canary must be the latest version.
func (c Centre) Withdraw(ctx context.Context, canary int, note Note) (Version, error) {
	return c.change(ctx, note, store.pushed, func(s store, latest Version) ([]Version, error) {
		if err := isCanary(latest, canary); err != nil {
			return nil, err
		}
		return c.repeat(ctx, s, latest.Stable, Version{Action: Withdrawn, Share: 1})
	})
}

// Switch sets one switch on every instance, and leaves every other byte of the
// policy as it is. During a canary it edits both texts at once, so that neither
// promoting nor withdrawing undoes it. It returns the latest version, and adds
// none if the switch is set that way already.
func (c Centre) Switch(ctx context.Context, name string, on bool, note Note) (Version, error) {
	return c.change(ctx, note, store.pushed, func(s store, latest Version) ([]Version, error) {
		live := slices.Compact([]int{latest.stable(), latest.Number})
		var next []Version
		var lacking []error
		edited := false
		for _, number := range live {
			v, text, err := s.read(ctx, number)
			if err != nil {
				return nil, err
			}
			flipped, err := flip(c.label(number), text, name, on)
			switch {
			case errors.Is(err, ErrNotFound):
				lacking = append(lacking, err)
			case err != nil:
				return nil, err
			case !bytes.Equal(flipped, text):
				edited = true
				v.SHA256, err = s.putText(ctx, flipped)
				if err != nil {
					return nil, err
				}
			}
			next = append(next, Version{
				Action: Switched, From: number, Switch: name, On: on,
				Share: v.Share, Stable: latest.Number + 1, SHA256: v.SHA256,
			})
		}
		if len(lacking) == len(live) {
			return nil, errors.Join(lacking...)
		}
		if !edited {
			return nil, nil
		}
		return next, nil
	})
}

// Read returns a version and its text. Number 0 means the latest.
func (c Centre) Read(ctx context.Context, number int) (Version, []byte, error) {
	s, h, err := c.open(ctx, store.pushed)
	if err != nil {
		return Version{}, nil, err
	}
	return s.read(ctx, cmp.Or(number, h.Number))
}

// History returns the latest versions, newest first: limit of them, or all for
// a limit of 0.
func (c Centre) History(ctx context.Context, limit int) ([]Version, error) {
	s, h, err := c.open(ctx, store.pushed)
	if err != nil {
		return nil, err
	}
	first := 1
	if limit > 0 {
		first = max(1, h.Number-limit+1)
	}
	versions, err := s.versions(ctx, first, h.Number)
	slices.Reverse(versions)
	return versions, err
}

// headReader is store.pushed, or store.head where there may be no policy yet.
type headReader func(store, context.Context) (head, error)

func (c Centre) open(ctx context.Context, read headReader) (store, head, error) {
	if c.Service == "" {
		return store{}, head{}, errNoService
	}
	s := newStore(c.Client, c.Prefix, c.Service)
	h, err := read(s, ctx)
	return s, h, err
}

// change commits the versions that plan makes of the latest one, and returns
// the latest after that. If another change gets in first it plans afresh, so
// plan alone decides what is a conflict.
func (c Centre) change(ctx context.Context, note Note, read headReader, plan func(store, Version) ([]Version, error)) (Version, error) {
	if note.Author == "" {
		return Version{}, errors.New("a change needs an author")
	}
	if max(len(note.Author), len(note.Reason)) > maxNote {
		return Version{}, fmt.Errorf("an author and a reason hold at most %d bytes each", maxNote)
	}
	for {
		s, h, err := c.open(ctx, read)
		if err != nil {
			return Version{}, err
		}
		versions, err := plan(s, h.Version)
		if err != nil {
			return Version{}, err
		}
		if len(versions) == 0 {
			return h.Version, nil
		}
		now := time.Now().UTC()
		for i := range versions {
			v := &versions[i]
			v.Number, v.Note, v.Time = h.Number+1+i, note, now
			if !v.Canary() {
				v.Stable = 0
			}
		}
		switch err := s.commit(ctx, h, versions); {
		case err == nil:
			return versions[len(versions)-1], nil
		case !errors.Is(err, errOvertaken):
			return Version{}, err
		}
	}
}

// repeat gives next the text of an earlier version, if this build accepts it.
func (c Centre) repeat(ctx context.Context, s store, from int, next Version) ([]Version, error) {
	v, text, err := s.read(ctx, from)
	if err != nil {
		return nil, err
	}
	next.From, next.SHA256 = from, v.SHA256
	return []Version{next}, c.validate(c.label(from), text)
}

func (c Centre) validate(name string, text []byte) error {
	cfg, err := policy.ParseFile(name, text)
	if err != nil {
		return fmt.Errorf("%w:\n%w", ErrInvalid, err)
	}
	if cfg.Service != "" && cfg.Service != c.Service {
		return fmt.Errorf("%w: %s is for the service %q, not %q", ErrInvalid, name, cfg.Service, c.Service)
	}
	return nil
}

func (c Centre) label(number int) string { return fmt.Sprintf("%s@%d", c.Service, number) }

func isCanary(latest Version, number int) error {
	if number != latest.Number {
		return conflict(latest, fmt.Sprintf("the change is to version %d", number))
	}
	if !latest.Canary() {
		return fmt.Errorf("%w: version %d is no canary; every instance has it", ErrConflict, number)
	}
	return nil
}

func conflict(latest Version, attempt string) error {
	if latest.Number == 0 {
		return fmt.Errorf("%w: %s, but the service has no version yet", ErrConflict, attempt)
	}
	return fmt.Errorf("%w: %s, but the latest is version %d (%s by %q at %s)",
		ErrConflict, attempt, latest.Number, latest.Action, latest.Author, latest.Time.Format(time.RFC3339))
}

func validShare(share policy.Ratio) bool { return share > 0 && share <= 1 }

func shareError(share policy.Ratio) error {
	return fmt.Errorf("a share is above 0%% and at most 100%%, not %.4g%%", float64(share)*100)
}
