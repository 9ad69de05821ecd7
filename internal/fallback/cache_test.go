package fallback_test

import (
	"sync"
	"testing"

	"github.com/spillway/spillway/internal/fallback"
)

func TestTheCacheHoldsNoMoreThanItsBound(t *testing.T) {
	const bound, size = 1 << 20, 10_000
	cache, held := fallback.NewCache(bound), 0
	key := func(i int) fallback.Key { return fallback.Key{byte(i), byte(i >> 8)} }
	for i := range 2000 {
		cache.Put(key(i), &fallback.Entry{Size: size})
	}
	for i := range 2000 {
		if cache.Get(key(i)) != nil {
			held += size
		}
	}
	if held > bound || held < bound/2 {
		t.Errorf("it holds %d bytes", held)
	}
}

func TestAVersionLastsUntilItIsInvalidated(t *testing.T) {
	cache, resource := fallback.NewCache(1<<20), fallback.Key{1}
	first := cache.Version(resource)
	same := cache.Version(resource)
	cache.Invalidate(resource)
	if first != same || cache.Version(resource) == first {
		t.Error("the version does not follow invalidation")
	}
}

func TestTheCacheGivesEachKeyItsLatestAnswer(t *testing.T) {
	cache := fallback.NewCache(1 << 20)
	var all sync.WaitGroup
	for user := range byte(8) {
		all.Go(func() {
			key := fallback.Key{31: user}
			for range 500 {
				latest := &fallback.Entry{Size: 100}
				cache.Put(key, latest)
				if got := cache.Get(key); got != latest {
					t.Errorf("got %p, want %p", got, latest)
				}
			}
			cache.Invalidate(key)
			if cache.Get(key) != nil {
				t.Error("it outlived its invalidation")
			}
		})
	}
	all.Wait()
}

func TestAnAnswerTooLargeToKeepLeavesNoOlderOne(t *testing.T) {
	const bound = 1 << 20
	cache, key, other := fallback.NewCache(bound), fallback.Key{1}, fallback.Key{2}
	cache.Put(other, new(fallback.Entry))
	cache.Put(key, new(fallback.Entry))
	cache.Put(key, &fallback.Entry{Size: 2 * bound})
	if cache.Get(key) != nil || cache.Get(other) == nil {
		t.Errorf("it holds %v, and %v for another key", cache.Get(key), cache.Get(other))
	}
}

func TestEmptyAnswersAndVersionsCountTowardsTheBound(t *testing.T) {
	const bound, keys, leastEach = 1 << 16, 10_000, 100
	cache, held := fallback.NewCache(bound), 0
	key := func(i int) fallback.Key { return fallback.Key{byte(i), byte(i >> 8)} }
	for i := 0; i < keys; i += 2 {
		cache.Put(key(i), new(fallback.Entry))
		cache.Version(key(i + 1))
	}
	for i := range keys {
		if cache.Get(key(i)) != nil {
			held++
		}
	}
	if held == 0 || held > bound/leastEach {
		t.Errorf("it holds %d entries", held)
	}
}
