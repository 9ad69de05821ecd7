package limit

import (
	"math"
	"time"
)

// Left is what a limit could still admit at once, and how soon it will have more.
type Left struct {
	Tokens int
	Refill time.Duration
}

// Left returns what the limiter has left.
func (l *Limiter) Left(now time.Duration) Left {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.left(now)
}

// Left is Limiter.Left for one key.
func (t *Table) Left(key uint64, now time.Duration) Left {
	s := t.set(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.find(key); m != nil {
		return m.left(now)
	}
	return Left{}
}

func (m *meter) left(now time.Duration) Left {
	now = max(now, m.last)
	switch {
	case m.spec == nil:
		return Left{}
	case m.spec.Algorithm == Bucket:
		tokens := m.bucket.TokensAt(anchor.Add(now))
		whole := max(math.Floor(tokens), 0)
		return Left{int(whole), seconds((whole + 1 - tokens) / m.perSecond())}
	case len(m.marks) == 0:
		return Left{Tokens: m.burst()}
	}
	return Left{max(m.burst()-m.used, 0), max(m.marks[0].expires-now, 0)}
}
