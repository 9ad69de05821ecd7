package policy

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spillway/spillway/internal/deadline"
)

const (
	// fileSettle is how long new content must stand before it is delivered. An
	// editor that saves in place shows a part of the file first, and a part can
	// be a valid policy.
	fileSettle = 250 * time.Millisecond
	// fileSettleCut is that time for a text which is only the start of the one in
	// force, and was written in its place. Its writer may just have paused.
	fileSettleCut = 5 * time.Second
	// filePoll is how often the file's size, time and identity are looked at.
	filePoll = 100 * time.Millisecond
	// fileReread is how often it is read even so. File times are coarse, and a
	// writer may set them back.
	fileReread = 500 * time.Millisecond
)

// fileSource is the path of a policy file.
type fileSource string

// fileReading is what a file held at one moment.
type fileReading struct {
	data []byte
	err  error
	file os.FileInfo
	at   time.Time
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

// outdated reports whether the file may hold something else by now.
func (r fileReading) outdated(path string) bool {
	info, err := os.Stat(path)
	return err != nil || r.err != nil || time.Since(r.at) >= fileReread ||
		!os.SameFile(info, r.file) || info.Size() != r.file.Size() || !info.ModTime().Equal(r.file.ModTime())
}

// Watch implements Source. It polls, since no event comes from a network file system
// or a link further up the path, and a wait for one stops the clock of testing/synctest.
func (f fileSource) Watch(ctx context.Context, deliver func(Document, error) error) {
	// A later change of working directory must not change the file.
	path, err := filepath.Abs(string(f))
	if err != nil {
		_ = deliver(Document{Name: string(f)}, err)
		return
	}
	var delivered, inForce fileReading
	offer := func(r fileReading) {
		// The engine reports a refusal; the same content would be refused again.
		delivered = r
		if deliver(Document{Name: string(f), Data: r.data}, r.err) == nil {
			inForce = r
		}
	}
	offer(readPolicyFile(path))

	seen, since := delivered, time.Now()
	for wait := filePoll; deadline.Sleep(ctx, wait); {
		wait = filePoll
		if seen.equal(delivered) && !seen.outdated(path) {
			continue
		}
		now := readPolicyFile(path)
		if now.equal(inForce) {
			inForce = now // It may be another file by now.
		}
		if !now.equal(seen) {
			since = time.Now()
		}
		seen = now
		switch left := seen.settle(inForce) - time.Since(since); {
		case seen.equal(delivered):
			delivered = seen // so that they share their data, and compare at once
		case left > 0:
			wait = min(left, filePoll)
		default:
			offer(seen)
		}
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
	return fileReading{data: data, file: info, at: time.Now()}
}
