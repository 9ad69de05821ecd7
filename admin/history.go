package admin

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/policy"
)

const (
	keptFrames = 180
	// recentFrames is how far back "now" reaches. These frames are kept whole.
	recentFrames = 10
	// maxOldPoints bounds an older frame, and so all of them to about 16 MB.
	maxOldPoints = 1000
)

// point is what one route did in one frame.
type point struct {
	route    uint64
	counts   tally
	p50, p99 float32 // milliseconds; 0 if no call was sent
	inFlight uint32
	breaker  breakerLevel
}

// breakerLevel orders breaker states from closed to open.
type breakerLevel uint8

const (
	closed breakerLevel = iota
	ramping
	halfOpen
	open
)

var breakerStates = [...]policy.BreakerState{policy.StateClosed, policy.StateRamping, policy.StateHalfOpen, policy.StateOpen}

func levelOf(state policy.BreakerState) breakerLevel {
	return breakerLevel(max(0, slices.Index(breakerStates[:], state)))
}

// frame is what happened between two samples. It never changes once stored.
type frame struct {
	from, to time.Time
	// points leaves out the routes that were idle.
	points []point
	// trimmed says that it also leaves out the quietest of the others.
	trimmed bool
	// spent is the tokens taken from each limit. Only recent frames have it.
	spent map[string]uint64
	shed  float64
}

// mark is a route as it stood at the last sample.
type mark struct {
	counts tally
	// usual is a slow average of the median latency.
	usual time.Duration
	// ended is the last sample in which a call ended, and held is the calls
	// that were in flight then.
	ended time.Time
	held  int
}

// sample holds the totals that the next frame is measured from.
type sample struct {
	at time.Time
	// routes go by their IDs, since a reload can change their names.
	routes map[uint64]mark
	spent  map[string]uint64
}

// history keeps the last few minutes of an engine in bounded memory.
type history struct {
	read   func() policy.Status
	mu     sync.Mutex
	last   sample
	frames []frame
}

func newHistory(read func() policy.Status) *history {
	_, last := sample{}.advance(new(read()))
	return &history{read: read, last: last}
}

// add takes a sample. Like view, it reads the status under the lock: one older
// than the last sample would look like counts that had started again.
func (h *history) add() {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := h.read()
	var newest frame
	newest, h.last = h.last.advance(&status)
	h.frames = append(slices.Delete(h.frames, 0, max(0, len(h.frames)+1-keptFrames)), newest)
	i := len(h.frames) - 1 - recentFrames
	if i >= 0 {
		h.frames[i] = h.frames[i].aged()
	}
}

// view is the engine now, and how it got there.
type view struct {
	status policy.Status
	frames []frame
	// recent is the last few frames, and the part of a second since.
	recent   []frame
	routes   map[uint64]mark
	settings *settings
}

func (h *history) view() *view {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := &view{status: h.read(), frames: slices.Clone(h.frames)}
	partial, now := h.last.advance(&v.status)
	v.recent = append(slices.Clone(v.frames[max(0, len(v.frames)-recentFrames):]), partial)
	v.routes = now.routes
	return v
}

// seconds is the time that the recent frames cover. It is at least 1, so that
// the first few calls do not read as a huge rate.
func (v *view) seconds() float64 { return max(1, v.status.At.Sub(v.recent[0].from).Seconds()) }

// isRecent allows a frame more, since the engine keeps such times only roughly.
func (v *view) isRecent(t time.Time) bool { return t.After(v.recent[0].from.Add(-time.Second)) }

// advance returns what has happened since s, and the sample to follow it.
func (s sample) advance(status *policy.Status) (frame, sample) {
	f := frame{from: s.at, to: status.At, spent: map[string]uint64{}, shed: status.Shedder.Level}
	next := sample{at: status.At, routes: make(map[uint64]mark, len(status.Routes)), spent: map[string]uint64{}}
	for i := range status.Routes {
		r := &status.Routes[i]
		p, m := s.routes[r.ID].advance(r, status.At)
		next.routes[r.ID] = m
		if p != (point{route: p.route}) {
			f.points = append(f.points, p)
		}
		for _, limit := range r.Limits {
			next.spent[limitID(status, &limit)] = limit.Spent
		}
	}
	for name, spent := range next.spent {
		if spent >= s.spent[name] {
			spent -= s.spent[name]
		}
		if spent > 0 {
			f.spent[name] = spent
		}
	}
	return f, next
}

// limitID leaves out the service, whose name is part of a cluster limit's.
func limitID(status *policy.Status, limit *policy.LimitStatus) string {
	if limit.Scope == policy.ClusterWide {
		return strings.TrimPrefix(limit.Name, status.Service)
	}
	return limit.Name
}

func (m mark) advance(r *policy.RouteStatus, now time.Time) (point, mark) {
	counts := tallyOf(r)
	p := point{route: r.ID, counts: counts.minus(&m.counts), inFlight: uint32(r.InFlight), breaker: levelOf(r.Breaker)}
	m.counts = counts
	if p.counts.sent() > 0 {
		p.p50, p.p99 = millis(r.P50), millis(r.P99)
		m.usual, m.ended, m.held = learn(m.usual, r.P50), now, r.InFlight
	}
	return p, m
}

// learn moves the usual latency towards the present one: in about half a
// minute, or in a quarter of an hour if the present one looks like trouble.
func learn(usual, now time.Duration) time.Duration {
	switch {
	case usual == 0:
		return now
	case isSlow(usual, now):
		return usual + (now-usual)/3000
	}
	return usual + (now-usual)/30
}

func isSlow(usual, now time.Duration) bool {
	return usual > 0 && now > 4*usual && now > usual+100*time.Millisecond
}

// aged returns a frame without what only recent ones need.
func (f frame) aged() frame {
	f.spent = nil
	f.points = slices.Clone(f.points)
	f.trimmed = len(f.points) > maxOldPoints
	if f.trimmed {
		slices.SortFunc(f.points, func(a, b point) int {
			return cmp.Or(cmp.Compare(b.breaker, a.breaker),
				cmp.Compare(b.counts.harmed(), a.counts.harmed()), cmp.Compare(b.counts.calls(), a.counts.calls()))
		})
		f.points = slices.Clone(f.points[:maxOldPoints])
	}
	return f
}
