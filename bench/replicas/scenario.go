package main

import (
	"fmt"
	"time"
)

const (
	workers  = 4
	workTime = 10 * time.Millisecond
	deadline = 500 * time.Millisecond
)

// scenario is a fleet, its load, and what goes wrong.
type scenario struct {
	name              string
	replicas, clients int
	// rate is the calls a second of all clients together.
	rate         float64
	warm, length time.Duration
	// fault begins when the warm-up ends, and may take as long as length.
	fault func(fleet []*replica) error
	// stall holds the client up at the start of each second, as a busy machine does.
	stall time.Duration
	// countsEjections marks a fault that every balancer suffers alike.
	countsEjections bool
	// note, if set, adds a figure from each replica's calls in each interval.
	note func(intervals [][]int) string
}

// resumes returns when a call that is due at a moment is made.
func (s *scenario) resumes(moment time.Duration) time.Duration {
	return max(moment, moment.Truncate(time.Second)+s.stall)
}

// interval is the stretch of time over which shares are taken.
const interval = 250 * time.Millisecond

func standard(name string, fault func([]*replica) error) scenario {
	return scenario{name: name, replicas: 10, clients: 1, rate: 2000, warm: time.Second, length: 8 * time.Second, fault: fault}
}

func afflict(n int, how condition) func([]*replica) error {
	return func(fleet []*replica) error {
		for _, r := range fleet[:n] {
			r.condition.Store(&how)
		}
		return nil
	}
}

var (
	broken = condition{failing: 1}
	hung   = condition{work: time.Hour}
)

func slower(times time.Duration) condition { return condition{work: times * workTime} }

func mainCases() []scenario {
	shared := func(name string, ratio float64) scenario {
		s := standard(name, afflict(10, condition{work: workTime, failing: ratio}))
		s.countsEjections = true
		return s
	}
	return []scenario{
		standard("one fails at once", afflict(1, broken)),
		standard("one fails 30%", afflict(1, condition{work: workTime, failing: 0.3})),
		standard("one hangs", afflict(1, hung)),
		standard("one is 10× slower", afflict(1, slower(10))),
		standard("three are 3× slower", afflict(3, slower(3))),
		shared("all fail 20%", 0.2),
		shared("all fail 0.5%", 0.005),
	}
}

func otherCases() (cases []scenario) {
	for _, fault := range []struct {
		name string
		how  condition
	}{{"fails", broken}, {"hangs", hung}} {
		three := standard("one of three "+fault.name+", 600 a second", afflict(1, fault.how))
		three.replicas, three.rate = 3, 600
		quiet := standard("one of three "+fault.name+", 5 a second for 2 minutes", afflict(1, fault.how))
		quiet.replicas, quiet.rate, quiet.warm, quiet.length = 3, 5, 10*time.Second, 2*time.Minute
		cases = append(cases, three, quiet)
	}
	restart := standard("a rolling restart", rollingRestart)
	restart.length = 16 * time.Second
	recovery := standard("one fails for 8 s, then recovers", failAndRecover)
	recovery.rate, recovery.length, recovery.note = 500, outage+30*time.Second, timeToRecover
	failing, slow := standard("50 clients, one fails", afflict(1, broken)), standard("50 clients, one is 10× slower", afflict(1, slower(10)))
	failing.clients, failing.note, slow.clients, slow.note = 50, largestShare, 50, largestShare
	stalling := standard("one fails, and the client stalls 60 ms each second", afflict(1, broken))
	stalling.stall = 60 * time.Millisecond
	return append(cases, stalling, restart, recovery, failing, slow)
}

// rollingRestart stops each replica gracefully, and starts it again a second later.
func rollingRestart(fleet []*replica) error {
	for _, r := range fleet {
		r.stop()
		time.Sleep(time.Second)
		if err := r.start(); err != nil {
			return err
		}
		time.Sleep(400 * time.Millisecond)
	}
	return nil
}

const outage = 8 * time.Second

func failAndRecover(fleet []*replica) error {
	fleet[0].condition.Store(&broken)
	time.Sleep(outage)
	fleet[0].condition.Store(&condition{work: workTime})
	return nil
}

func share(calls []int, replica int) float64 {
	all := 0
	for _, n := range calls {
		all += n
	}
	return float64(calls[replica]) / float64(max(all, 1))
}

// timeToRecover is until the first replica has its even share in an interval.
func timeToRecover(intervals [][]int) string {
	for i, calls := range intervals[outage/interval:] {
		if share(calls, 0) >= 1/float64(len(calls)) {
			return fmt.Sprintf("back in %.0f s", (time.Duration(i) * interval).Seconds())
		}
	}
	return "not back"
}

func largestShare(intervals [][]int) string {
	most := 0.0
	for _, calls := range intervals {
		for replica := range calls {
			most = max(most, share(calls, replica))
		}
	}
	return fmt.Sprintf("%.0f%% at most", 100*most)
}
