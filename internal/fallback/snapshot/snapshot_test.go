package snapshot_test

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/fallback/snapshot"
)

type guarded struct {
	sync.Mutex
	Counts map[string]int
}

type answer struct {
	Tags   map[string][]string
	Any    any
	At     time.Time
	Err    error
	Shared *guarded
	Next   *answer
	hidden []int
	buffer *bytes.Buffer
	back   *answer
}

func TestACopyIsEqualAndApart(t *testing.T) {
	original := &answer{
		Tags: map[string][]string{"a": {"b"}}, Any: []int{1}, At: time.Now(), Err: io.EOF,
		Shared: new(guarded), Next: new(answer), hidden: []int{7},
	}
	original.Next.back = original
	clone, _, ok := snapshot.Of(original, 1<<20)
	if !ok || !reflect.DeepEqual(clone, original) || !errors.Is(clone.Err, io.EOF) || clone.Shared != original.Shared {
		t.Fatalf("copy = %+v, %v", clone, ok)
	}
	original.Tags["a"][0], original.Any.([]int)[0], original.Next.Any = "changed", 2, 3
	if clone.Tags["a"][0] != "b" || clone.Any.([]int)[0] != 1 || clone.Next.Any != nil {
		t.Errorf("the copy changed with the original: %+v", clone)
	}
}

func TestCyclesAndLargeValuesAreRefused(t *testing.T) {
	cycle := new(answer)
	cycle.Next = cycle
	for _, value := range []*answer{cycle, {hidden: make([]int, 1<<20)}, {buffer: bytes.NewBuffer(make([]byte, 0, 2<<20))}} {
		if _, _, ok := snapshot.Of(value, 1<<20); ok {
			t.Error("it was copied")
		}
	}
}
