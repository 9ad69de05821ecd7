package policy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// fileSettle is how long new content must stand before it is delivered. An
	// editor that saves in place shows a part of the file first, and a part can
	// be a valid policy.
	fileSettle = 250 * time.Millisecond
	// fileSettleCut is that time for a text which is only the start of the one in
	// force, and was written in its place. Its writer may just have paused.
	fileSettleCut = 5 * time.Second
	// filePoll bounds the delay where no event comes: with no watcher, on a network
	// file system, or when a link or a directory further up the path is replaced.
	filePoll = 500 * time.Millisecond
	// fileGather is how long events gather before one read answers them all,
	// since the directory may also hold a busy log.
	fileGather = 25 * time.Millisecond
)

// fileSource is the path of a policy file.
type fileSource string

// fileReading is what a file held at one moment.
type fileReading struct {
	data []byte
	err  error
	file os.FileInfo
}

func (r fileReading) equal(other fileReading) bool {
	return bytes.Equal(r.data, other.data) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

// settle returns how long the reading must stand, when inForce is the last that was accepted.
func (r fileReading) settle(inForce fileReading) time.Duration {
	rest, isStart := bytes.CutPrefix(inForce.data, r.data)
	// An empty file is refused anyway, and a file that was renamed into place is whole.
	if isStart && len(r.data) > 0 && len(bytes.TrimSpace(rest)) > 0 && os.SameFile(r.file, inForce.file) {
		return fileSettleCut
	}
	return fileSettle
}

// Watch implements Source. It compares content, not events or times: when
// Kubernetes swaps a ConfigMap, no event names the file.
func (f fileSource) Watch(ctx context.Context, deliver func(Document, error) error) {
	// A later change of working directory must not change the file.
	path, err := filepath.Abs(string(f))
	if err != nil {
		_ = deliver(Document{Name: string(f)}, err)
		return
	}
	// Events only hasten what polling finds, so the system may refuse a watcher.
	var events <-chan fsnotify.Event
	var lost <-chan error
	rewatch := func() {}
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		defer watcher.Close()
		events, lost = watcher.Events, watcher.Errors
		rewatch = func() { watchDirectories(watcher, path) }
	}

	rewatch()
	var delivered, inForce fileReading
	offer := func(r fileReading) {
		// The engine reports a refusal; the same content would be refused again.
		delivered = r
		if deliver(Document{Name: string(f), Data: r.data}, r.err) == nil {
			inForce = r
		}
	}
	offer(readPolicyFile(path))

	seen, seenAt := delivered, time.Now()
	next := time.NewTimer(filePoll)
	defer next.Stop()
	gathering := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-events:
		case <-lost: //nolint:errcheck // It means that events were lost, and a read makes up for them.
		case <-next.C:
			gathering = false
			rewatch()
			now := readPolicyFile(path)
			if now.equal(inForce) {
				inForce = now // It may be another file by now.
			}
			if !now.equal(seen) {
				seen, seenAt = now, time.Now()
			}
			if seen.equal(delivered) {
				next.Reset(filePoll)
			} else if wait := seen.settle(inForce) - time.Since(seenAt); wait > 0 {
				next.Reset(min(wait, filePoll))
			} else {
				offer(seen)
				next.Reset(filePoll)
			}
			continue
		}
		if !gathering {
			gathering = true
			next.Reset(fileGather)
		}
	}
}

// watchDirectories watches the directory of path, and that of the file which it
// links to. A watch on the file itself would be lost with the first rename.
func watchDirectories(watcher *fsnotify.Watcher, path string) {
	wanted := []string{filepath.Dir(path)}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		wanted = append(wanted, filepath.Dir(target))
	}
	for _, dir := range watcher.WatchList() {
		if !slices.Contains(wanted, dir) {
			_ = watcher.Remove(dir) // it may be gone already
		}
	}
	for _, dir := range wanted {
		_ = watcher.Add(dir) // a missing directory shows as a failed read
	}
}

// readPolicyFile reads one byte past MaxSize, so that Parse refuses the file.
func readPolicyFile(path string) fileReading {
	// Opening a pipe would block, and a second read of one finds it empty.
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fileReading{err: fmt.Errorf("%s is not a regular file", path)}
	}
	file, err := os.Open(path)
	if err != nil {
		return fileReading{err: err}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return fileReading{err: err}
	}
	return fileReading{data: data, file: info}
}
