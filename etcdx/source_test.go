package etcdx_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

func (r *rig) source() etcdx.Source {
	return etcdx.Source{Etcd: clientv3.Config{Endpoints: []string{r.etcd.URL}}, Service: "shop"}
}

func follow(t testing.TB, source etcdx.Source, opts ...policy.Option) *policy.Engine {
	t.Helper()
	engine, err := policy.Follow(source, append(opts, policy.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	t.Cleanup(func() { engine.Close() })
	return engine
}

// await waits for an engine to run a version, with an error that has the given
// words, or with none.
func await(t testing.TB, engine *policy.Engine, version int, words string) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		got := engine.Status().Policy
		if got.Version == strconv.Itoa(version) && strings.Contains(got.Error, words) && (words != "" || got.Error == "") {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("want version %d and error %q, still have %+v", version, words, got)
		}
	}
}

func seconds(engine *policy.Engine) int {
	return int(engine.Config().Inbound.Defaults.Timeout / time.Second)
}

func TestCanaryReachesAStableShare(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	fleet := make([]*policy.Engine, 20)
	for i := range fleet {
		source := r.source()
		source.Instance = fmt.Sprint("shop-", i)
		fleet[i] = follow(t, source)
	}
	// The members are spelled out because builds of different ages must agree.
	few, many := []int{3, 5, 19}, []int{1, 3, 5, 7, 9, 10, 11, 12, 13, 14, 15, 19}
	settle := func(v etcdx.Version, members []int, canary, stable int, reviews bool) {
		t.Helper()
		for i, engine := range fleet {
			version, want := v.Number, canary
			if v.Canary() && !slices.Contains(members, i) {
				version, want = v.Stable, stable
			}
			await(t, engine, version, "")
			if seconds(engine) != want || engine.Enabled("reviews") != reviews {
				t.Fatalf("after version %d, instance %d has %+v", v.Number, i, engine.Config())
			}
		}
	}

	settle(r.push(t, 1, timeout(2), 0.2), few, 2, 1, true)
	v, err := r.Promote(t.Context(), 2, 0.6, note)
	check(t, err)
	settle(v, many, 2, 1, true)
	v, err = r.Switch(t.Context(), "reviews", false, note)
	check(t, err)
	settle(v, many, 2, 1, false)
	v, err = r.Withdraw(t.Context(), v.Number, note)
	check(t, err)
	settle(v, nil, 1, 0, false)
	v = r.push(t, v.Number, timeout(3), 0.2)
	for _, i := range few {
		await(t, fleet[i], v.Number, "")
	}
	v, err = r.Promote(t.Context(), v.Number, 1, note)
	check(t, err)
	settle(v, nil, 3, 0, true)
}

func TestOutageWithALogin(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--bcrypt-cost", "4")
	ctx := t.Context()
	_, e1 := r.client.UserAdd(ctx, "root", "secret")
	_, e2 := r.client.UserGrantRole(ctx, "root", "root")
	_, e3 := r.client.RoleAdd(ctx, "reader")
	_, e4 := r.client.RoleGrantPermission(ctx, "reader", "/spillway/shop/", clientv3.GetPrefixRangeEnd("/spillway/shop/"), clientv3.PermissionType(clientv3.PermRead))
	_, e5 := r.client.UserAdd(ctx, "shop", "secret")
	_, e6 := r.client.UserGrantRole(ctx, "shop", "reader")
	_, e7 := r.client.AuthEnable(ctx)
	check(t, errors.Join(e1, e2, e3, e4, e5, e6, e7))
	r.connect(t, "root", "secret")
	r.push(t, 0, timeout(1), 1)

	source := r.source()
	source.Etcd.Username, source.Etcd.Password = "shop", "secret"
	source.LocalCopy = filepath.Join(t.TempDir(), "new", "shop.json")
	first := follow(t, source)
	r.push(t, 1, timeout(2), 1)
	await(t, first, 2, "")
	check(t, first.Close())
	survivor := r.source()
	survivor.Etcd = source.Etcd
	running := follow(t, survivor)

	r.etcd.Stop()
	source.Timeout = time.Second
	restarted := follow(t, source)
	for _, engine := range []*policy.Engine{restarted, running} {
		await(t, engine, 2, "etcd")
		if seconds(engine) != 2 {
			t.Errorf("with etcd down the policy is %+v", engine.Config())
		}
	}

	r.etcd.Restart(t)
	await(t, restarted, 2, "")
	if got := restarted.Status().Policy.Source; got != "etcd:/spillway/shop" {
		t.Errorf("the source is still %s", got)
	}
	r.connect(t, "root", "secret")
	r.push(t, 2, timeout(3), 1)
	await(t, restarted, 3, "")
	await(t, running, 3, "")
}

func TestCatchesUpPastACompaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	engine := follow(t, r.source())
	r.etcd.Stop()
	r.etcd.Restart(t)
	r.connect(t, "", "")
	r.push(t, 1, timeout(2), 1)
	r.push(t, 2, timeout(3), 1)
	r.compact(t)
	await(t, engine, 3, "")
}

func TestFollowsAnEtcdThatLostItsData(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for base := range 5 {
		r.push(t, base, timeout(1), 1)
	}
	engine := follow(t, r.source())
	r.etcd.Stop()
	check(t, os.RemoveAll(r.etcd.DataDir))
	r.etcd.Restart(t)
	r.connect(t, "", "")
	await(t, engine, 5, "no policy has been pushed")
	r.push(t, 0, timeout(2), 1)
	await(t, engine, 1, "")
}

func TestUnreadableRecordsKeepThePolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	source := r.source()
	source.LocalCopy = filepath.Join(t.TempDir(), "shop.json")
	engine := follow(t, source)
	const key = "/spillway/shop/latest"
	good, err := r.client.Get(t.Context(), key)
	check(t, err)
	for value, words := range map[string]string{
		`{"format":2,"version":"new"}`: "upgrade Spillway",
		timeout(2):                     "not a Spillway record",
		`{"format":1}`:                 "damaged",
	} {
		_, err = r.client.Put(t.Context(), key, value)
		check(t, err)
		await(t, engine, 1, words)
		await(t, follow(t, source), 1, words)
		_, err = r.Push(t.Context(), etcdx.Draft{Text: []byte("{}"), Base: 1}, note)
		wantError(t, err, nil, words)
	}
	_, err = r.client.Put(t.Context(), key, string(good.Kvs[0].Value))
	check(t, err)
	await(t, engine, 1, "")
}

func TestPolicyThatTheProgramRefusesIsNotCopied(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	source := r.source()
	source.LocalCopy = filepath.Join(t.TempDir(), "shop.json")
	engine := follow(t, source)
	r.push(t, 1, `inbound: {limits: [{rate: 1/s, per: "key:tenant"}]}`, 1)
	await(t, engine, 1, "tenant")
	check(t, engine.Close())

	restarted := follow(t, source)
	await(t, restarted, 1, "tenant")
	check(t, restarted.Close())

	r.etcd.Stop()
	source.Timeout = 50 * time.Millisecond
	await(t, follow(t, source), 1, "from etcd")
}

func TestLocalCopyLeavesOtherFilesAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	source := r.source()
	source.LocalCopy = filepath.Join(t.TempDir(), "shop.yaml")
	check(t, os.WriteFile(source.LocalCopy, []byte(timeout(9)), 0o600))
	await(t, follow(t, source), 1, "left alone")
	if got, _ := os.ReadFile(source.LocalCopy); string(got) != timeout(9) {
		t.Errorf("the file now holds %q", got)
	}
}

func TestLocalCopyIsWrittenThroughALink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.push(t, 0, timeout(1), 1)
	source, target := r.source(), filepath.Join(t.TempDir(), "kept.json")
	source.LocalCopy = filepath.Join(t.TempDir(), "shop.json")
	check(t, errors.Join(os.WriteFile(target, nil, 0o600), os.Symlink(target, source.LocalCopy)))
	check(t, follow(t, source).Close())
	if got, _ := os.ReadFile(target); len(got) == 0 {
		t.Error("the link's target is still empty")
	}
}

func TestStartingWithoutEtcd(t *testing.T) {
	t.Parallel()
	source := etcdx.Source{
		Etcd:    clientv3.Config{Endpoints: []string{testserver.FreeAddr(t)}},
		Service: "shop", Timeout: 50 * time.Millisecond, LocalCopy: "testdata/format1-copy.json",
	}
	engine := follow(t, source)
	await(t, engine, 3, "from etcd")
	if seconds(engine) != 2 {
		t.Errorf("started with %+v", engine.Config())
	}
	for words, spoil := range map[string]func(*etcdx.Source){
		"/spillway/shop/latest":        func(s *etcdx.Source) { s.LocalCopy = "" },
		"local copy absent.json":       func(s *etcdx.Source) { s.LocalCopy = "absent.json" },
		`not of "/spillway/elsewhere"`: func(s *etcdx.Source) { s.Service = "elsewhere" },
		"name is empty":                func(s *etcdx.Source) { s.Service = "" },
		"no endpoints":                 func(s *etcdx.Source) { s.Etcd.Endpoints = nil },
	} {
		spoiled := source
		spoil(&spoiled)
		_, err := policy.Follow(spoiled)
		wantError(t, err, nil, words)
	}
}

// BenchmarkPushToFleet times a push until 20 engines all have it in force.
func BenchmarkPushToFleet(b *testing.B) {
	r := newRig(b)
	v := r.push(b, 0, timeout(1), 1)
	fleet := make([]*policy.Engine, 20)
	for i := range fleet {
		fleet[i] = follow(b, r.source())
	}
	var worst time.Duration
	for b.Loop() {
		began := time.Now()
		v = r.push(b, v.Number, timeout(v.Number+1), 1)
		for _, engine := range fleet {
			await(b, engine, v.Number, "")
		}
		worst = max(worst, time.Since(began))
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
