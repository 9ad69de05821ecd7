package balance

import (
	"math"
	"time"

	"github.com/spillway/spillway/internal/stats"
)

// Latency is averaged as its logarithm, so that one dear call among cheap ones
// does not make a replica look slow.
const (
	// negligible is added to every latency, so that differences below it, as
	// between racks, do not count.
	negligible = time.Millisecond
	// The least weight of a new sample, for one replica and for the group.
	replicaWeight = 1.0 / 8
	groupWeight   = 1.0 / 64
	// staleRounds is the memory of a replica's latency, in calls to each replica.
	staleRounds = 16
	// tolerance is how much slower than the group, as a logarithm, a replica may
	// be. The spread of single calls is added to it.
	tolerance = 0.2
	// silenceAllowance is how many slow calls' time a replica may stay silent.
	silenceAllowance = 2
	// worstRatio bounds slowness, well short of lastResort.
	worstRatio = 100
)

// speed is one replica's latency.
type speed struct {
	// log is the average, and level the same in nanoseconds, or 0 if unknown.
	log, level float64
	turn       uint64
}

func (s *speed) usual() time.Duration { return max(time.Duration(s.level)-negligible, 0) }

// pace is the latency of a group's successful calls.
type pace struct {
	log float64
	// spread is how far a call usually is from its replica's average.
	spread  float64
	samples float64
	// bar is the latency above which a replica is slow, or 0 if unknown.
	bar float64
}

// learn takes the time of an answer. If the call was cut short, the answer
// would have taken longer, which is news only if that is already slow.
func (g *Group) learn(r *replica, took time.Duration, cutShort bool) {
	level := float64(max(took, 0) + negligible)
	if cutShort && level <= max(r.speed.level, g.pace.bar) {
		return
	}
	sample, s, p := math.Log(level), &r.speed, &g.pace
	if !cutShort && p.samples == 0 {
		p.log = sample
	}
	if s.level == 0 {
		s.log, s.turn = p.log, g.picks
	}
	if !cutShort {
		p.samples++
		weight := max(groupWeight, 1/p.samples)
		p.log += weight * (sample - p.log)
		p.spread += weight * (math.Abs(sample-s.log) - p.spread)
		p.bar = math.Exp(p.log + tolerance + p.spread)
	}
	kept := stats.Decay(time.Duration(g.picks-s.turn), time.Duration(staleRounds*max(len(g.serving), 1)))
	s.log += max(replicaWeight, 1-kept) * (sample - s.log)
	s.level, s.turn = math.Exp(s.log), g.picks
}

// moment is a time by two clocks. The awake one all but stands still while nothing
// happens in the group, so that a pause of the client's own is no replica's silence.
type moment struct{ wall, awake time.Duration }

// advance moves the group's clocks on to an event.
func (g *Group) advance(now time.Duration) {
	if gap := now - g.latest.wall; gap > 0 {
		g.latest = moment{now, g.latest.awake + min(gap, time.Duration(g.pace.bar))}
	}
}

// silence is how long the replica has owed an answer without giving one.
func (g *Group) silence(r *replica) moment {
	if r.waiting == 0 {
		return moment{}
	}
	return moment{g.latest.wall - r.heard.wall, g.latest.awake - r.heard.awake}
}

// slowness is the factor on a replica's cost: 1 up to the bar, and then steep,
// so that a slow replica is used only once the others have queues. Silence
// counts as latency, which shows a hung replica long before a call times out.
func (g *Group) slowness(r *replica) float64 {
	level := max(r.speed.level, float64(g.silence(r).awake/silenceAllowance))
	if level <= g.pace.bar || g.pace.bar == 0 {
		return 1
	}
	ratio := min(level/g.pace.bar, worstRatio)
	return ratio * ratio * ratio * ratio
}
