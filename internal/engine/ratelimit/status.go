package ratelimit

import (
	"hash/maphash"
	"math"
	"strings"
	"time"

	"github.com/spillway/spillway/config"
	"github.com/spillway/spillway/internal/engine/callkey"
	"github.com/spillway/spillway/internal/stats"
	"github.com/spillway/spillway/observe"
)

const (
	// listedKeys is how many of a limit's heaviest keys Status lists.
	listedKeys = 5
	// Keys are remembered for about a limit's period, within these bounds.
	shortestMemory, longestMemory = 10 * time.Second, 10 * time.Minute
	// refusalGrain keeps a flood of refusals from all writing their time.
	refusalGrain = 100 * time.Millisecond
)

// callerKeys tell apart those who meet an inbound limit that has no keys.
var callerKeys = []callkey.Key{{Kind: config.PerCaller}}

func (l *Limit) memory() time.Duration {
	return min(max(l.base.rate.Per, shortestMemory), longestMemory)
}

// record notes who met a limit, and whether it refused them.
func (m *Meters) record(b *Bound, key uint64, call *callkey.Call, refused bool, now time.Duration) {
	if refused {
		last := b.Meter.refusedAt.Load()
		if last == 0 || now-time.Duration(last) >= refusalGrain {
			b.Meter.refusedAt.Store(int64(max(now, 1)))
		}
	}
	if b.heaviest == nil {
		return
	}
	weight := b.heaviest.Sample()
	if weight == 0 {
		return
	}
	var buffer [stats.MaxName]byte
	seen := stats.Sighting{Key: key, Weight: weight, Refused: refused}
	if len(b.limit.keys) > 0 {
		seen.Name = call.AppendName(buffer[:0], b.limit.keys)
	} else {
		seen.Name = call.AppendName(buffer[:0], callerKeys)
		seen.Key = maphash.Bytes(m.seed, seen.Name)
	}
	b.heaviest.Add(seen, now, b.limit.memory())
}

// Reading describes limits as they stand at one time. It reads each only once,
// however many routes share it.
type Reading struct {
	meters *Meters
	now    time.Duration
	read   map[string]observe.LimitStatus
}

// Read begins a Reading.
func (m *Meters) Read(now time.Duration) Reading {
	return Reading{m, now, map[string]observe.LimitStatus{}}
}

// Status returns a limit's use.
func (r Reading) Status(b Bound) observe.LimitStatus {
	status, ok := r.read[b.name]
	if !ok {
		status = r.meters.status(b, r.now)
		r.read[b.name] = status
	}
	return status
}

func (m *Meters) status(b Bound, now time.Duration) observe.LimitStatus {
	l := b.limit
	status := observe.LimitStatus{
		Name: b.name, Label: l.label, PerSecond: l.base.spec.PerSecond, Keyed: len(l.keys) > 0,
		Scope: config.Local, Shadow: l.shadow, Spent: b.Meter.spent.Load(),
	}
	if at := b.Meter.refusedAt.Load(); at != 0 {
		status.RefusedAt = m.settings.Clock.Wall(time.Duration(at))
	}
	var top []stats.HeavyKey
	if b.heaviest != nil {
		top = b.heaviest.Top(listedKeys, now, l.memory())
	}
	for _, k := range top {
		status.Keys = append(status.Keys, observe.KeyStatus{Name: strings.ToValidUTF8(k.Name, "?"), Share: k.Share, Refused: k.Refused})
	}
	switch {
	case l.cluster:
		status.Scope = config.ClusterWide
	case status.Keyed:
		status.Room = m.leastRoom(l, top, now)
	default:
		status.Room = new(observe.Room(b.Meter.Room(&l.base.spec, now)))
	}
	return status
}

// leastRoom is that of the key which has used most of its own allowance.
func (m *Meters) leastRoom(l *Limit, keys []stats.HeavyKey, now time.Duration) *observe.Room {
	least := l.base.spec.Room()
	for _, k := range keys {
		room, ok := m.keyed.Room(k.Key, now)
		if ok && float64(room.Left)/float64(room.Size) < float64(least.Left)/float64(least.Size) {
			least = room
		}
	}
	return new(observe.Room(least))
}

// labelOf is what a person would call a limit whose rate in force is given.
func labelOf(l *config.Limit, rate config.Rate) string {
	const hundredths = 100
	if rate.Count >= 1 { // An override leaves stray digits.
		rate.Count = math.Round(rate.Count*hundredths) / hundredths
	}
	label, joint := rate.String(), " per "
	for _, key := range l.Per {
		label, joint = label+joint+string(key), " and "
	}
	if len(l.Per) == 0 {
		label += " for all calls"
	}
	if l.Scope == config.ClusterWide {
		label += " across the cluster"
	}
	if len(l.Tiers) > 0 {
		label += ", or by tier"
	}
	return label
}
