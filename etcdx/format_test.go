package etcdx_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/etcdx"
)

// The records in testdata are what users' clusters hold. They never change: a
// new format gets files of its own.
func TestReadsFormat1(t *testing.T) {
	r := newRig(t)
	data, err := os.ReadFile("testdata/format1-etcd.json")
	check(t, err)
	var stored map[string]json.RawMessage
	check(t, json.Unmarshal(data, &stored))
	for key, value := range stored {
		_, err := r.client.Put(t.Context(), key, string(value))
		check(t, err)
	}

	history, err := r.History(t.Context(), 0)
	check(t, err)
	want := etcdx.Version{
		Number: 3, Action: etcdx.Promoted, From: 2, Note: note, Share: 0.5, Stable: 1,
		Time: time.Date(2027, 1, 2, 3, 4, 3, 0, time.UTC), SHA256: "c5255408fefbdff27cbdeb74254716d9c998bea9f156699b22ec6449a07a0e89",
	}
	if len(history) != 3 || history[0] != want {
		t.Fatalf("history is %+v", history)
	}
	r.wantText(t, 1, timeout(1))
	r.wantText(t, 3, timeout(2))

	v, err := r.Switch(t.Context(), "reviews", true, note)
	check(t, err)
	if v != want {
		t.Errorf("a switch that was on already made %+v", v)
	}
	v, err = r.Promote(t.Context(), 3, 0.75, note)
	check(t, err)
	reply, err := r.client.Get(t.Context(), "/spillway/shop/versions/0000000004")
	check(t, err)
	written := strings.NewReplacer(`"number":3`, `"number":4`, `"from":2`, `"from":3`, `0.5`, `0.75`,
		"2027-01-02T03:04:03Z", v.Time.Format(time.RFC3339Nano)).Replace(string(stored["/spillway/shop/latest"]))
	if got := string(reply.Kvs[0].Value); got != written {
		t.Errorf("wrote %s\nwant  %s", got, written)
	}
}
