package shed

import (
	"math"
	"time"
)

// A level is the share of all calls that were refused in about the last second.
type level struct {
	refused, admitted float64
	at                time.Duration
	started           int64
}

func (l *level) update(now time.Duration, started int64) {
	keep := math.Exp(-(now - l.at).Seconds())
	l.refused *= keep
	l.admitted = (l.admitted + float64(started-l.started)) * keep
	l.at, l.started = now, started
}

func (l *level) share() float64 { return l.refused / max(l.refused+l.admitted, 1) }
