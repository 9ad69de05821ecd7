package etcdx_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var note = etcdx.Note{Author: "on-call", Reason: "a test"}

// rig is a real etcd, and the centre of the service "shop" in it.
type rig struct {
	etcdx.Centre
	etcd   *testserver.Etcd
	client *clientv3.Client
}

func newRig(t testing.TB, flags ...string) *rig {
	t.Helper()
	r := &rig{etcd: testserver.StartEtcd(t, flags...)}
	r.connect(t, "", "")
	return r
}

func (r *rig) connect(t testing.TB, user, password string) {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{r.etcd.URL}, Username: user, Password: password, Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { client.Close() })
	r.client, r.Centre = client, etcdx.Centre{Client: client, Service: "shop"}
}

func (r *rig) push(t testing.TB, base int, text string, share policy.Ratio) etcdx.Version {
	t.Helper()
	v, err := r.Push(t.Context(), etcdx.Draft{Text: []byte(text), Base: base, Share: share}, note)
	check(t, err)
	return v
}

func (r *rig) wantText(t *testing.T, number int, want string) {
	t.Helper()
	_, text, err := r.Read(t.Context(), number)
	check(t, err)
	if string(text) != want {
		t.Errorf("version %d is %.300q, want %.300q", number, text, want)
	}
}

func (r *rig) compact(t *testing.T) {
	t.Helper()
	reply, err := r.client.Put(t.Context(), "/elsewhere", "x")
	check(t, err)
	_, err = r.client.Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, kind, words)
	}
}

// timeout returns a policy that can be told from others by its timeout.
func timeout(seconds int) string {
	return fmt.Sprintf("switches: {reviews: on} # costly\ninbound: {defaults: {timeout: %ds}}\n", seconds)
}

func TestRefusedPushesStoreNothing(t *testing.T) {
	r := newRig(t)
	good := []byte(timeout(1))
	for _, c := range []struct {
		draft etcdx.Draft
		note  etcdx.Note
		kind  error
		words string
	}{
		{etcdx.Draft{Name: "shop.yaml", Text: []byte("{}\n---\n{}\n")}, note, etcdx.ErrInvalid, "shop.yaml"},
		{etcdx.Draft{Name: "shop.yaml", Text: []byte("\nswtches: {}")}, note, etcdx.ErrInvalid, "shop.yaml:2"},
		{etcdx.Draft{}, note, etcdx.ErrInvalid, "empty"},
		{etcdx.Draft{Text: []byte("service: cart")}, note, etcdx.ErrInvalid, `"cart"`},
		{etcdx.Draft{Text: good, Base: 3}, note, etcdx.ErrConflict, "no version yet"},
		{etcdx.Draft{Text: good, Share: 0.1}, note, etcdx.ErrConflict, "first version"},
		{etcdx.Draft{Text: good, Share: 10}, note, nil, "at most 100%"},
		{etcdx.Draft{Text: good, Share: policy.Ratio(math.NaN())}, note, nil, "at most 100%"},
		{etcdx.Draft{Text: good}, etcdx.Note{}, nil, "author"},
		{etcdx.Draft{Text: good}, etcdx.Note{Author: "a", Reason: strings.Repeat("x", 1025)}, nil, "1024 bytes"},
	} {
		_, err := r.Push(t.Context(), c.draft, c.note)
		wantError(t, err, c.kind, c.words)
	}
	reply, err := r.client.Get(t.Context(), "/", clientv3.WithPrefix())
	check(t, err)
	if reply.Count != 0 {
		t.Errorf("stored %v", reply.Kvs)
	}
}

func TestOneOfRacingPushesWins(t *testing.T) {
	r := newRig(t)
	for base := range 3 {
		var group sync.WaitGroup
		errs := make([]error, 8)
		for i := range errs {
			group.Go(func() {
				_, errs[i] = r.Push(t.Context(), etcdx.Draft{Text: []byte(timeout(i + 1)), Base: base}, note)
			})
		}
		group.Wait()
		winners := 0
		for i, err := range errs {
			if err != nil {
				wantError(t, err, etcdx.ErrConflict, fmt.Sprintf(`version %d (push by "on-call"`, base+1))
				continue
			}
			winners++
			r.wantText(t, base+1, timeout(i+1))
		}
		if winners != 1 {
			t.Fatalf("%d pushes on version %d won", winners, base)
		}
	}
}

func TestRacingSwitchesAllTake(t *testing.T) {
	r := newRig(t)
	const text = "switches: {a: on, b: on, c: on, d: on, e: on, f: on}"
	r.push(t, 0, text, 1)
	var group sync.WaitGroup
	for _, name := range "abcdef" {
		group.Go(func() {
			if _, err := r.Switch(t.Context(), string(name), false, note); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	r.wantText(t, 7, strings.ReplaceAll(text, "on", "off"))
}

func TestHistorySurvivesCompactionAndACrash(t *testing.T) {
	r := newRig(t)
	began := time.Now()
	for base := range 12 {
		r.push(t, base, timeout(base+1), 1)
	}
	r.compact(t)
	r.etcd.Stop()
	r.etcd.Restart(t)
	r.connect(t, "", "")

	v, err := r.Rollback(t.Context(), 2, etcdx.Note{Author: "night shift", Reason: "too slow"})
	check(t, err)
	r.wantText(t, 0, timeout(2))
	history, err := r.History(t.Context(), 0)
	check(t, err)
	if len(history) != 13 || history[0] != v || v.Action != etcdx.RolledBack || v.From != 2 {
		t.Fatalf("rolled back as %+v; history %+v", v, history)
	}
	for i, v := range history[1:] {
		if v.Number != 12-i || v.Note != note || v.Time.Before(began) || v.Time.After(time.Now()) {
			t.Errorf("entry %d is %+v", i+1, v)
		}
		r.wantText(t, v.Number, timeout(v.Number))
	}
	history, err = r.History(t.Context(), 2)
	check(t, err)
	if len(history) != 2 || history[1].Number != 12 {
		t.Errorf("the last two are %+v", history)
	}
	for _, number := range []int{-1, 0, 14} {
		_, err = r.Rollback(t.Context(), number, note)
		wantError(t, err, etcdx.ErrNotFound, "no version")
	}
}

func TestOnlyTheLatestCanaryIsPromotedOrWithdrawn(t *testing.T) {
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	_, err := r.Withdraw(t.Context(), 1, note)
	wantError(t, err, etcdx.ErrConflict, "no canary")
	r.push(t, 1, timeout(2), 0.2)
	if v := r.push(t, 2, timeout(3), 0.2); v.Stable != 1 {
		t.Errorf("a second canary left the rest on %d", v.Stable)
	}
	_, err = r.Promote(t.Context(), 2, 1, note)
	wantError(t, err, etcdx.ErrConflict, "latest is version 3")
	_, err = r.Promote(t.Context(), 3, 0.1, note)
	wantError(t, err, etcdx.ErrConflict, "20% of instances already")
}

func TestSwitchKeepsEveryOtherByte(t *testing.T) {
	r := newRig(t)
	for i, c := range []struct{ text, on, off string }{
		{"# reviews: on\nswitches:\n\n    other:   on\n    reviews:   %s   # on, for now\n", "on", "off"},
		{"\ufeffswitches: {café: on, reviews: %s}", "on", "off"},
		{"\ufeff---\r\n# été\r\nswitches:\r\n  reviews: %s\r\n", "on", "off"},
		{"switches:\r  reviews:\r    %s\r", "on", "off"},
		{"{\n\t\"switches\": {\"reviews\": %s}\n}", "true", "false"},
		{"switches: {'reviews': '%s'}", "on", "off"},
		{"switches: {<<: {reviews: %s}}", "on", "off"},
		{"switches: {reviews: &unused %s}", "on", "off"},
	} {
		r.Service = fmt.Sprint("case", i)
		r.push(t, 0, fmt.Sprintf(c.text, c.on), 1)
		for step, word := range []string{c.off, c.on, c.on} {
			v, err := r.Switch(t.Context(), "reviews", word == c.on, note)
			check(t, err)
			r.wantText(t, 0, fmt.Sprintf(c.text, word))
			if want := min(step+2, 3); v.Number != want {
				t.Errorf("%q: step %d made version %d, want %d", c.text, step, v.Number, want)
			}
		}
	}

	r.Service = "anchors"
	r.push(t, 0, "switches: {a: &both on, b: *both}", 1)
	_, err := r.Switch(t.Context(), "a", false, note)
	wantError(t, err, etcdx.ErrInvalid, "anchor")
	_, err = r.Switch(t.Context(), "c", false, note)
	wantError(t, err, etcdx.ErrNotFound, `["a" "b"]`)
	_, err = r.Switch(t.Context(), "b", false, note)
	check(t, err)
	r.wantText(t, 2, "switches: {a: &both on, b: off}")
}

func TestSwitchThatOnlyTheCanaryHas(t *testing.T) {
	r := newRig(t)
	r.push(t, 0, "{}", 1)
	r.push(t, 1, "switches: {new: on}", 0.5)
	v, err := r.Switch(t.Context(), "new", false, note)
	check(t, err)
	r.wantText(t, v.Number, "switches: {new: off}")
	r.wantText(t, v.Stable, "{}")
}

func TestLargePolicies(t *testing.T) {
	r := newRig(t)
	padded := func(size, noise int) string {
		random := make([]byte, noise)
		_, _ = rand.NewChaCha8([32]byte{}).Read(random)
		text := timeout(1) + "# " + base64.StdEncoding.EncodeToString(random)
		return text + strings.Repeat("-", size-len(text))
	}
	largest := padded(4<<20, 1000<<10)
	r.push(t, 0, largest, 1)
	r.wantText(t, 1, largest)

	_, err := r.Push(t.Context(), etcdx.Draft{Text: []byte(largest + "-"), Base: 1}, note)
	wantError(t, err, etcdx.ErrInvalid, "4 MiB")
	_, err = r.Push(t.Context(), etcdx.Draft{Text: []byte(padded(2<<20, 1100<<10)), Base: 1}, note)
	wantError(t, err, etcdx.ErrInvalid, "room for 1024 KiB")
}

func TestNamesCannotReachIntoAnotherService(t *testing.T) {
	r := newRig(t)
	names := []string{"shop", "shop/versions/0000000001", "shop%2Fversions%2F0000000001", "../shop", "商店"}
	for i, name := range names {
		r.Service = name
		r.push(t, 0, timeout(i+1), 1)
	}
	for i, name := range names {
		r.Service = name
		r.wantText(t, 0, timeout(i+1))
	}
	r.Prefix = "/staging/"
	_, err := r.History(t.Context(), 0)
	wantError(t, err, etcdx.ErrNotFound, "/staging/%E5")
}

func TestHistoryIsNotOverwrittenWhenTheHeadIsLost(t *testing.T) {
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	_, err := r.client.Delete(t.Context(), "/spillway/shop/latest")
	check(t, err)
	_, err = r.Push(t.Context(), etcdx.Draft{Text: []byte(timeout(2))}, note)
	wantError(t, err, nil, "would be overwritten")
}

func TestAPushDuringACanaryMustGiveItsShare(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 0)
	r.push(t, 1, timeout(2), 0.1)
	_, err := r.Push(t.Context(), etcdx.Draft{Text: []byte(timeout(3)), Base: 2}, note)
	if !errors.Is(err, etcdx.ErrConflict) || !strings.Contains(err.Error(), "10% for the same instances") {
		t.Errorf("got %v, want a conflict that names the share", err)
	}
	if v := r.push(t, 2, timeout(3), 0.1); v.Stable != 1 {
		t.Errorf("got %+v, want the rest left on version 1", v)
	}
	if v := r.push(t, 3, timeout(3), 1); v.Canary() {
		t.Errorf("got %+v, want it on every instance", v)
	}
}
