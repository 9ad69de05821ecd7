package policy_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/policy"
)

// followedFile is an engine that follows a file in a directory of its own.
type followedFile struct {
	*testing.T
	dir, path string
	engine    *policy.Engine
	reloads   atomic.Int64
}

func newFollowedFile(t *testing.T) *followedFile {
	dir := t.TempDir()
	return &followedFile{T: t, dir: dir, path: filepath.Join(dir, "policy.yaml")}
}

func (f *followedFile) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *followedFile) write(name, text string) {
	f.Helper()
	path := filepath.Join(f.dir, name)
	f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	f.must(os.WriteFile(path, []byte(text), 0o644))
}

func (f *followedFile) rename(from, to string) {
	f.Helper()
	f.must(os.Rename(filepath.Join(f.dir, from), filepath.Join(f.dir, to)))
}

// link replaces name in one step, as the kubelet does.
func (f *followedFile) link(name, target string) {
	f.Helper()
	f.must(os.Symlink(target, filepath.Join(f.dir, "..tmp")))
	f.rename("..tmp", name)
}

func (f *followedFile) open() {
	f.Helper()
	count := policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventReload {
			f.reloads.Add(1)
		}
	})
	var err error
	f.engine, err = policy.Open(f.path, policy.WithObserver(count), policy.WithLogger(slog.New(slog.DiscardHandler)))
	f.must(err)
	f.Cleanup(func() { f.engine.Close() })
}

func (f *followedFile) await(what string, done func() bool) {
	f.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			f.Fatalf("never saw %s; the status is %+v", what, f.engine.Status().Policy)
		}
	}
}

func (f *followedFile) awaitService(name string) {
	f.Helper()
	f.await("service "+name, func() bool { return f.engine.Config().Service == name && f.engine.Status().Policy.Error == "" })
}

// fileSaves holds the ways in which version n of a policy reaches its path.
var fileSaves = map[string]func(f *followedFile, n int, text string){
	"in place": func(f *followedFile, _ int, text string) { f.write("policy.yaml", text) },
	"same size and time": func(f *followedFile, _ int, text string) {
		f.write("policy.yaml", text)
		f.must(os.Chtimes(f.path, time.Time{}, time.Unix(1, 0)))
	},
	"rename": func(f *followedFile, _ int, text string) {
		f.write("policy.yaml.new", text)
		f.rename("policy.yaml.new", "policy.yaml")
	},
	"backup first": func(f *followedFile, n int, text string) {
		if n > 0 {
			f.rename("policy.yaml", "policy.yaml~")
		}
		f.write("policy.yaml", text)
	},
	"link to elsewhere": func(f *followedFile, n int, text string) {
		target := fmt.Sprintf("store/%d/real.yaml", n/2) // every other save edits the target
		if f.write(target, text); n%2 == 0 {
			f.link("policy.yaml", target)
		}
	},
	"ConfigMap": func(f *followedFile, n int, text string) {
		f.write(fmt.Sprintf("..%d/policy.yaml", n), text)
		if f.link("..data", fmt.Sprintf("..%d", n)); n == 0 {
			f.link("policy.yaml", "..data/policy.yaml")
		}
		f.must(os.RemoveAll(filepath.Join(f.dir, fmt.Sprintf("..%d", n-1))))
	},
	"link further up": func(f *followedFile, n int, text string) {
		f.path = filepath.Join(f.dir, "current/etc/policy.yaml")
		f.write(fmt.Sprintf("release%d/etc/policy.yaml", n), text)
		f.link("current", fmt.Sprintf("release%d", n))
	},
	"directory replaced": func(f *followedFile, _ int, text string) {
		f.path = filepath.Join(f.dir, "etc/policy.yaml")
		f.must(os.RemoveAll(filepath.Dir(f.path)))
		f.write("etc/policy.yaml", text)
	},
}

// This also shows that Open leaves the clock of a bubble running.
func TestOpenFollowsEverySave(t *testing.T) {
	for name, save := range fileSaves {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFollowedFile(t)
				save(f, 0, "service: v0\n")
				f.open()
				for n := 1; n < 4; n++ {
					synctest.Sleep(time.Minute)
					start := time.Now()
					save(f, n, fmt.Sprintf("service: v%d\n", n))
					f.awaitService(fmt.Sprint("v", n))
					if t.Logf("version %d took %v", n, time.Since(start)); time.Since(start) > time.Second {
						t.Fail()
					}
				}
			})
		})
	}
}

func TestABadFileKeepsTheLastGoodPolicy(t *testing.T) {
	t.Parallel()
	f := newFollowedFile(t)
	f.write("policy.yaml", "service: good\n")
	f.open()
	refused := func(why string) {
		t.Helper()
		f.await(why, func() bool { return strings.Contains(f.engine.Status().Policy.Error, why) })
		if got := f.engine.Config().Service; got != "good" {
			t.Fatalf("%s, yet the service became %q", why, got)
		}
	}
	for text, why := range map[string]string{
		"":                          "is empty",
		"service: half\ninbound:\n": "policy.yaml:2: inbound: has no value",
		"service: half\ninbound: {": "not valid YAML",
		"service: big\n#" + strings.Repeat("x", policy.MaxSize):          "over 4 MiB",
		"service: bad\ninbound: {limits: {rate: 1/s, scope: cluster}}\n": "needs a store",
	} {
		f.write("policy.yaml", text)
		refused(why)
	}
	f.must(os.Remove(f.path))
	refused("open ")
	f.write("policy.yaml", "service: good\n")
	f.awaitService("good")
}

func TestAFileIsNotReadWhileItIsWritten(t *testing.T) {
	t.Parallel()
	f := newFollowedFile(t)
	f.write("policy.yaml", "service: old\n")
	f.open()
	before := f.reloads.Load()
	file, err := os.Create(f.path)
	f.must(err)
	defer file.Close()
	// Each part ends a valid policy.
	longestPause, last := time.Duration(0), time.Now()
	for n := range 30 {
		part := "\n  s" + fmt.Sprint(n) + ": on"
		if n == 0 {
			part = "service: new\nswitches:" + part
		}
		_, err := file.WriteString(part)
		f.must(err)
		longestPause, last = max(longestPause, time.Since(last)), time.Now()
		time.Sleep(20 * time.Millisecond)
	}
	f.await("the whole file", func() bool {
		return f.engine.Enabled("s29") && len(f.engine.Config().Switches) == 30 && f.reloads.Load() > before
	})
	if longestPause > 200*time.Millisecond {
		t.Skipf("the machine stalled the writer for %v, which reads as a finished write", longestPause)
	}
	if got := f.reloads.Load() - before; got != 1 {
		t.Errorf("%d reloads, want 1", got)
	}
}

func TestOnlyChangesReload(t *testing.T) {
	t.Parallel()
	f := newFollowedFile(t)
	f.write("policy.yaml", "service: a\n")
	f.open()
	before := f.reloads.Load()
	noise := func() { f.write("app.log", time.Now().String()) }
	for range 60 {
		noise()
		fileSaves["rename"](f, 0, "service: a\n")
		time.Sleep(10 * time.Millisecond)
	}
	fileSaves["rename"](f, 0, "service: b\n")
	f.await("a change beside a busy log", func() bool { noise(); return f.reloads.Load() > before })
	if f.awaitService("b"); f.reloads.Load()-before != 1 {
		t.Errorf("%d reloads, want 1", f.reloads.Load()-before)
	}
}

func TestOpenFailsOnItsFirstRead(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	f := newFollowedFile(t)
	if _, err := policy.Open(f.path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	if _, err := policy.Open(f.dir); !strings.Contains(fmt.Sprint(err), "not a regular file") {
		t.Errorf("a directory: %v", err)
	}
	f.write("policy.yaml", "version: 1\nservise: a\n")
	if _, err := policy.Open(f.path); !strings.Contains(fmt.Sprint(err), f.path+":2: servise: unknown key") {
		t.Errorf("a bad file: %v", err)
	}
}

// refusalOf makes one call that returns result, and says why it was refused.
func refusalOf(engine *policy.Engine, name string, result func() error) policy.Reason {
	_, err := policy.Do(context.Background(), engine, name, func(context.Context) (int, error) { return 0, result() })
	if rejection, ok := errors.AsType[*policy.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

func TestStateSurvivesAFileReload(t *testing.T) {
	t.Parallel()
	rules := []string{
		"    - {func: limited, limits: {rate: 2/h}}\n",
		"    - {func: broken, breaker: {consecutive_failures: 2, open_for: 1h}}\n",
		"    - {func: held, timeout: off, bulkhead: {max: 1}}\n",
	}
	f := newFollowedFile(t)
	f.write("policy.yaml", "outbound:\n  rules:\n"+strings.Join(rules, ""))
	f.open()
	fine := func() error { return nil }
	for range 2 {
		refusalOf(f.engine, "limited", fine)
		refusalOf(f.engine, "broken", func() error { return errors.New("down") })
	}
	entered, release, left := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(left)
		refusalOf(f.engine, "held", func() error { close(entered); <-release; return nil })
	}()
	<-entered

	f.write("policy.yaml", "service: reordered\noutbound:\n  defaults: {timeout: 1m}\n  rules:\n"+rules[2]+rules[0]+rules[1])
	f.awaitService("reordered")
	for name, want := range map[string]policy.Reason{"limited": policy.RateLimited, "broken": policy.BreakerOpen, "held": policy.BulkheadFull} {
		if got := refusalOf(f.engine, name, fine); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	close(release)
	<-left
	if got := refusalOf(f.engine, "held", fine); got != "" {
		t.Errorf("the permit from before the reload did not come back: %s", got)
	}

	f.write("policy.yaml", "outbound: {rules: {func: limited, limits: {rate: 1000/s}}}\n")
	f.await("the raised limit", func() bool { return refusalOf(f.engine, "limited", fine) == "" })
}

// pushedDocuments is a Source that delivers what it is sent, without a file's delay.
type pushedDocuments chan string

func (texts pushedDocuments) Watch(ctx context.Context, deliver func(policy.Document, error) error) {
	for {
		select {
		case text := <-texts:
			_ = deliver(policy.Document{Name: "pushed", Data: []byte(text)}, nil)
		case <-ctx.Done():
			return
		}
	}
}

func TestAThousandReloadsUnderLoad(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const callers = 4
	version := func(n int) string {
		// Each caller has one call in flight, so a single lost permit refuses one.
		return fmt.Sprintf("service: v%d\noutbound:\n  rules:\n    - {func: other%[1]d}\n"+
			"    - {func: db.*, timeout: %dm, bulkhead: {max: %d}, limits: {rate: %d/s}}\n", n, 1+n%5, callers, 1e9+n)
	}
	source := make(pushedDocuments, 1)
	source <- version(0)
	engine, err := policy.Follow(source, policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()

	var calls, refused atomic.Int64
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	for range callers {
		load.Go(func() {
			for ; ctx.Err() == nil; calls.Add(1) {
				if refusalOf(engine, "db.read", func() error { time.Sleep(time.Microsecond); return nil }) != "" {
					refused.Add(1)
				}
			}
		})
	}
	f := &followedFile{T: t, engine: engine}
	defer load.Wait()
	defer stop()
	f.await("load", func() bool { return calls.Load() > 0 })
	for n := 1; n <= 1000; n++ {
		source <- version(n)
	}
	f.awaitService("v1000")
	stop()
	load.Wait()

	if refused.Load() != 0 {
		t.Errorf("%d of %d calls were refused", refused.Load(), calls.Load())
	}
	routes := engine.Status().Routes
	if len(routes) != 1 || routes[0].InFlight != 0 || routes[0].Bulkhead.InUse != 0 {
		t.Errorf("left over: %+v", routes)
	}
}
