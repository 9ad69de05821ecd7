package snapshot_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spillway/spillway/internal/fallback/snapshot"
)

const limit = 1 << 20

type embedded struct{ List []int }

type answer struct {
	embedded
	Tags map[string][]string
	Any  any
	At   time.Time
	From netip.Prefix
	Link *url.URL
	Err  error
	Next *answer

	name  string
	at    time.Time
	plain any
	none  map[string]int
}

func TestACopyIsEqualAndApart(t *testing.T) {
	original := &answer{
		embedded: embedded{[]int{1}}, Tags: map[string][]string{"a": {"b"}}, Any: []int{1}, At: time.Now(), Err: io.EOF,
		From: netip.MustParsePrefix("10.0.0.0/8"), Link: &url.URL{User: url.User("ann")}, Next: new(answer),
		name: "n", at: time.Now(), plain: 7,
	}
	clone, _, err := snapshot.Of(original, limit)
	if err != nil || !reflect.DeepEqual(clone, original) || !errors.Is(clone.Err, io.EOF) {
		t.Fatalf("copy = %+v, %v", clone, err)
	}
	original.List[0], original.Tags["a"][0], original.Any.([]int)[0], original.Next.Any = 2, "changed", 2, 3
	if clone.List[0] != 1 || clone.Tags["a"][0] != "b" || clone.Any.([]int)[0] != 1 || clone.Next.Any != nil {
		t.Errorf("the copy changed with the original: %+v", clone)
	}
}

func TestAGeneratedMessageIsCopied(t *testing.T) {
	original, _ := structpb.NewStruct(map[string]any{"a": []any{"b"}})
	want := proto.Clone(original)
	clone, _, err := snapshot.Of(original, limit)
	original.Fields["a"].GetListValue().Values[0] = structpb.NewNullValue()
	if err != nil || !proto.Equal(clone, want) {
		t.Errorf("copy = %v, %v", clone, err)
	}
}

func TestWhatCannotBeCopiedWholeIsRefused(t *testing.T) {
	type guarded struct{ inner [1]struct{ sync.Mutex } }
	cycle := new(answer)
	cycle.Next = cycle
	for _, c := range []struct {
		value any
		want  string
	}{
		{cycle, "refers to itself"},
		{make([]int, limit), "too large"},
		{answer{name: strings.Repeat("x", limit)}, "too large"},
		{errors.New(strings.Repeat("x", limit)), "too large"},
		{answer{none: map[string]int{}}, "its none, a map[string]int, is unexported"},
		{answer{plain: []int{1}}, "its plain"},
		{bytes.NewBufferString("x"), "its buf"},
		{map[*int]int{new(1): 1}, "its key"},
		{&guarded{inner: [1]struct{ sync.Mutex }{}}, "holds a lock"},
		{make([]atomic.Int64, 1), "holds a lock"},
		{&url.Error{}, "known by its address"},
		{make(chan int), "cannot be copied"},
		{func() {}, "cannot be copied"},
	} {
		if clone, _, err := snapshot.Of(c.value, limit); clone != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%T: got %v, want %q", c.value, err, c.want)
		}
	}
}

func TestTheSizeCoversWhatACopyKeepsAlive(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for name, build := range map[string]func() any{
		"part of a string": func() any { return answer{name: strings.Repeat("x", 1<<18)[:1<<14]} },
		"part of a slice":  func() any { return make([]byte, 1<<18)[:1<<14] },
		"small maps": func() any {
			rows := make([]map[string]any, 100)
			for i := range rows {
				rows[i] = map[string]any{"id": strconv.Itoa(i)}
			}
			return rows
		},
		"a large map": func() any {
			m := map[int]*int{}
			for i := range 900 {
				m[i] = new(i)
			}
			return m
		},
	} {
		clones, counted := make([]any, 100), 0
		before := heap()
		for i := range clones {
			clone, size, err := snapshot.Of(build(), limit)
			if err != nil {
				t.Fatal(err)
			}
			clones[i], counted = clone, counted+size
		}
		if held := heap() - before; held > counted*5/4 {
			t.Errorf("%s: %d bytes are held, and %d counted", name, held, counted)
		}
		runtime.KeepAlive(clones)
	}
}
