package etcdx

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spillway/spillway/policy"
)

const (
	// format is the version of everything that this package stores.
	format = 1
	// maxPacked keeps a text's record, which is a third larger as JSON, under
	// the 1.5 MiB that etcd takes in one request by default.
	maxPacked = 1 << 20
)

// record is the envelope of every value in etcd, and of a local copy.
type record struct {
	Format int `json:"format"`
	// Key is set in a local copy, so that no other service starts from it.
	Key     string   `json:"key,omitempty"`
	Version *Version `json:"version,omitempty"`
	Gzip    []byte   `json:"gzip,omitempty"`
}

func (r record) encode() ([]byte, error) {
	r.Format = format
	return json.Marshal(r)
}

func decode(data []byte) (record, error) {
	var r record
	// Another format may give the fields other types, which Unmarshal reports
	// only after it has filled in what it can.
	err := json.Unmarshal(data, &r)
	switch {
	case r.Format > format:
		return record{}, fmt.Errorf("the record has format %d, and this build reads format %d: upgrade Spillway", r.Format, format)
	case err != nil:
		return record{}, fmt.Errorf("not a Spillway record: %w", err)
	case r.Format != format:
		return record{}, errors.New("not a Spillway record: it has no format")
	}
	return r, nil
}

// version returns the Version that the record holds, if it makes sense.
func (r record) version() (Version, error) {
	v := r.Version
	if v == nil || v.Number < 1 || !validShare(v.Share) || v.Canary() && (v.Stable < 1 || v.Stable >= v.Number) {
		return Version{}, errors.New("the record is damaged: it holds no valid version")
	}
	return *v, nil
}

// text returns the policy that the record holds, if it has the given digest.
func (r record) text(sum string) ([]byte, error) {
	unpacker, err := gzip.NewReader(bytes.NewReader(r.Gzip))
	if err != nil {
		return nil, fmt.Errorf("the record is damaged: %w", err)
	}
	text, err := io.ReadAll(io.LimitReader(unpacker, policy.MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("the record is damaged: %w", err)
	}
	if len(text) > policy.MaxSize || digest(text) != sum {
		return nil, errors.New("the record is damaged: its text is not the one that was pushed")
	}
	return text, nil
}

func pack(text []byte) ([]byte, error) {
	var packed bytes.Buffer
	// The default level leaves text with few repeats, such as base64, as it is.
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // The level is valid.
	_, err := packer.Write(text)
	err = errors.Join(err, packer.Close())
	return packed.Bytes(), err
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
