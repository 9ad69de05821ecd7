package etcdx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// DefaultPrefix is where a Centre and a Source keep their keys unless told.
const DefaultPrefix = "/spillway"

// store is one service's keys in etcd:
//
//	PREFIX/SERVICE/latest           a copy of the newest version: the one key that changes
//	PREFIX/SERVICE/versions/NUMBER  each version
//	PREFIX/SERVICE/texts/SHA256     each distinct text
//
// History is in keys of its own, not in etcd's revisions, so that compaction
// takes nothing from it.
type store struct {
	kv   clientv3.KV
	root string
}

func newStore(kv clientv3.KV, prefix, service string) store {
	prefix = strings.TrimSuffix(cmp.Or(prefix, DefaultPrefix), "/")
	return store{kv: kv, root: prefix + "/" + url.PathEscape(service)}
}

func (s store) latestKey() string            { return s.root + "/latest" }
func (s store) versionKey(number int) string { return fmt.Sprintf("%s/versions/%010d", s.root, number) }
func (s store) textKey(sum string) string    { return s.root + "/texts/" + sum }

// head is the latest version, as read at one moment. It is zero before the
// first push.
type head struct {
	Version
	// written and read are etcd's revisions.
	written, read int64
}

func (s store) head(ctx context.Context) (head, error) {
	reply, err := s.kv.Get(ctx, s.latestKey())
	if err != nil {
		return head{}, fmt.Errorf("reading %s from etcd: %w", s.latestKey(), err)
	}
	h := head{read: reply.Header.Revision}
	if len(reply.Kvs) == 0 {
		return h, nil
	}
	h.written = reply.Kvs[0].ModRevision
	h.Version, err = decodeVersion(reply.Kvs[0].Key, reply.Kvs[0].Value)
	return h, err
}

// pushed is head, for a service that must have a policy.
func (s store) pushed(ctx context.Context) (head, error) {
	h, err := s.head(ctx)
	if err == nil && h.Number == 0 {
		err = fmt.Errorf("%w: no policy has been pushed to %s", ErrNotFound, s.root)
	}
	return h, err
}

// versions returns those from first to last, oldest first.
func (s store) versions(ctx context.Context, first, last int) ([]Version, error) {
	reply, err := s.kv.Get(ctx, s.versionKey(first), clientv3.WithRange(s.versionKey(last)+"\x00"))
	if err != nil {
		return nil, fmt.Errorf("reading %s/versions from etcd: %w", s.root, err)
	}
	versions := make([]Version, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		versions[i], err = decodeVersion(kv.Key, kv.Value)
		if err != nil {
			return nil, err
		}
	}
	return versions, nil
}

// read returns one version and its text.
func (s store) read(ctx context.Context, number int) (Version, []byte, error) {
	versions, err := s.versions(ctx, number, number)
	if err != nil {
		return Version{}, nil, err
	}
	if len(versions) == 0 {
		return Version{}, nil, fmt.Errorf("%w: %s has no version %d", ErrNotFound, s.root, number)
	}
	text, err := s.text(ctx, versions[0].SHA256)
	return versions[0], text, err
}

func (s store) text(ctx context.Context, sum string) ([]byte, error) {
	key := s.textKey(sum)
	reply, err := s.kv.Get(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("reading %s from etcd: %w", key, err)
	}
	if len(reply.Kvs) == 0 {
		return nil, fmt.Errorf("%s has been deleted from etcd", key)
	}
	r, err := decode(reply.Kvs[0].Value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	text, err := r.text(sum)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return text, nil
}

// putText stores a text ahead of the version that names it, so that a change
// to two large texts need not fit in one request. It returns the digest.
func (s store) putText(ctx context.Context, text []byte) (string, error) {
	packed, err := pack(text)
	if err != nil {
		return "", err
	}
	if len(packed) > maxPacked {
		return "", fmt.Errorf("%w: it compresses to %d KiB, and etcd has room for %d KiB; shorten its static bodies or comments",
			ErrInvalid, len(packed)>>10, maxPacked>>10)
	}
	value, err := record{Gzip: packed}.encode()
	if err != nil {
		return "", err
	}
	sum := digest(text)
	if _, err := s.kv.Put(ctx, s.textKey(sum), string(value)); err != nil {
		return "", fmt.Errorf("writing %s to etcd: %w", s.textKey(sum), err)
	}
	return sum, nil
}

// errOvertaken says that another change came between a head and its commit.
var errOvertaken = errors.New("overtaken by another change")

// commit adds all of the versions, if h is still the head, or else none.
func (s store) commit(ctx context.Context, h head, versions []Version) error {
	var puts []clientv3.Op
	var value []byte
	for _, v := range versions {
		var err error
		value, err = (record{Version: &v}).encode()
		if err != nil {
			return err
		}
		puts = append(puts, clientv3.OpPut(s.versionKey(v.Number), string(value)))
	}
	next := s.versionKey(h.Number + 1)
	reply, err := s.kv.Txn(ctx).If(
		clientv3.Compare(clientv3.ModRevision(s.latestKey()), "=", h.written),
		clientv3.Compare(clientv3.CreateRevision(next), "=", 0),
	).Then(
		append(puts, clientv3.OpPut(s.latestKey(), string(value)))...,
	).Else(
		clientv3.OpGet(s.latestKey()),
	).Commit()
	if err != nil {
		return fmt.Errorf("etcd did not confirm the change; the history shows whether it was made: %w", err)
	}
	if reply.Succeeded {
		return nil
	}
	var written int64
	if now := reply.Responses[0].GetResponseRange().Kvs; len(now) > 0 {
		written = now[0].ModRevision
	}
	if written == h.written {
		return fmt.Errorf("%s was deleted or edited, and %s would be overwritten: copy the newest version's value back to it", s.latestKey(), next)
	}
	return errOvertaken
}

func decodeVersion(key, value []byte) (Version, error) {
	r, err := decode(value)
	if err != nil {
		return Version{}, fmt.Errorf("%s: %w", key, err)
	}
	v, err := r.version()
	if err != nil {
		return Version{}, fmt.Errorf("%s: %w", key, err)
	}
	return v, nil
}
