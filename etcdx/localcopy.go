package etcdx

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2/maybe"
)

// saveCopy replaces the local copy in one step, so a crash leaves the old one.
func saveCopy(path, key string, v Version, text []byte) error {
	packed, err := pack(text)
	if err != nil {
		return err
	}
	data, err := record{Key: key, Version: &v, Gzip: packed}.encode()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Replacing a link would move the copy off the disk that it leads to.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// LocalCopy may have been pointed at the policy file itself by mistake.
	if old, err := os.ReadFile(path); err == nil && len(old) > 0 && !bytes.HasPrefix(old, []byte(`{"format":`)) {
		return fmt.Errorf("%s holds something other than a local copy, and is left alone", path)
	}
	return maybe.WriteFile(path, data, 0o600)
}

func loadCopy(path, key string) (Version, []byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Version{}, nil, err
	}
	r, err := decode(data)
	if err != nil {
		return Version{}, nil, err
	}
	if r.Key != key {
		return Version{}, nil, fmt.Errorf("it is a copy of %q, not of %q", r.Key, key)
	}
	v, err := r.version()
	if err != nil {
		return Version{}, nil, err
	}
	text, err := r.text(v.SHA256)
	return v, text, err
}
