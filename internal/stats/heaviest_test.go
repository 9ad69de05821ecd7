package stats_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

const keyMemory = 10 * time.Second

// flood sends calls evenly over five seconds, and returns how many were sampled.
func flood(h *stats.Heaviest, from time.Duration, calls int, keyOf func(i int) uint64) (sampled int) {
	for i := range calls {
		if weight := h.Sample(); weight > 0 {
			key := keyOf(i)
			h.Add(stats.Sighting{Key: key, Name: strconv.AppendUint(nil, key, 10), Weight: weight, Refused: key == 1},
				from+5*time.Second*time.Duration(i)/time.Duration(calls), keyMemory)
			sampled++
		}
	}
	return sampled
}

func TestHeavyKeysStandOutAmongAMillionOthers(t *testing.T) {
	var h stats.Heaviest
	sampled := flood(&h, 0, 2_000_000, func(i int) uint64 {
		return [...]uint64{1, 1, 1, 1, 2, uint64(i), uint64(i), uint64(i), uint64(i), uint64(i)}[i%10]
	})
	// Sampling is random: the margins are over eight standard deviations.
	top := h.Top(3, 5*time.Second, keyMemory)
	if top[0].Name != "1" || math.Abs(top[0].Share-0.4) > 0.2 || top[0].Refused != 1 || top[1].Name != "2" || top[1].Refused != 0 || top[2].Share > 0.01 {
		t.Errorf("got %+v", top)
	}
	if sampled > 10_000 {
		t.Errorf("%d calls took the lock", sampled)
	}
}

func TestHeavyKeysFade(t *testing.T) {
	var h stats.Heaviest
	flood(&h, 0, 100_000, func(int) uint64 { return 1 })
	for now := 5 * time.Second; now <= 3*time.Minute; now += time.Second {
		h.Top(1, now, keyMemory)
	}
	sampled := flood(&h, 3*time.Minute, 10, func(int) uint64 { return 0 })
	if top := h.Top(3, 3*time.Minute+5*time.Second, keyMemory); sampled != 10 || len(top) != 1 || top[0].Name != "0" || top[0].Share < 0.99 {
		t.Errorf("%d calls were counted, giving %+v", sampled, top)
	}
}
