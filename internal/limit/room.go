package limit

import (
	"math"
	"time"
)

// Room is how many tokens a limit could grant at once, those that a call may
// queue for included.
type Room struct{ Left, Size int }

// Room is the whole of a limit that has spent nothing.
func (s *Spec) Room() Room {
	size := s.Burst + int(s.MaxWait.Seconds()*s.PerSecond)
	return Room{size, size}
}

// Room returns what is left under spec. It changes nothing.
func (l *Limiter) Room(spec *Spec, now time.Duration) Room {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.room(spec, now)
}

// Room is Limiter.Room for one key, under the Spec that it last met. It reports
// false for a key that the table lacks.
func (t *Table) Room(key uint64, now time.Duration) (Room, bool) {
	s := t.set(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.find(key)
	if m == nil || m.spec == nil {
		return Room{}, false
	}
	return m.room(m.spec, now), true
}

func (m *meter) room(spec *Spec, now time.Duration) Room {
	room := spec.Room()
	if m.spec == nil {
		return room
	}
	now = max(now, m.last)
	spent := 0
	if m.spec.Algorithm == Bucket {
		spent = m.spec.Burst - int(math.Floor(m.bucket.TokensAt(anchor.Add(now))))
	}
	for _, mark := range m.marks {
		if mark.expires > now {
			spent += mark.cost
		}
	}
	room.Left = max(0, room.Left-spent)
	return room
}
