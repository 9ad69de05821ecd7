package retry

import (
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/deadline"
)

// Silence notices a connection that has gone dead without closing. Calls share such
// a connection under HTTP/2, and so every retry would use it again. Its zero value
// is ready.
type Silence struct {
	heard    deadline.Latest
	suspect  atomic.Bool
	replaced deadline.Latest
}

// replaceEvery keeps a dependency that is only slow from costing many handshakes.
const replaceEvery = time.Second

// Record takes the result of an attempt that had a timeout of its own.
func (s *Silence) Record(sent, now time.Duration, result *classify.Result) {
	if result.Status != classify.NoStatus {
		s.heard.Extend(now.Truncate(time.Millisecond))
	} else if result.Class == classify.Timeout && !s.heard.After(sent) && !s.replaced.After(sent) {
		s.suspect.Store(true)
	}
}

// Replace reports, once, that nothing at all came while an attempt timed out.
func (s *Silence) Replace(now time.Duration) bool {
	if !s.suspect.Load() || !s.suspect.Swap(false) {
		return false
	}
	s.replaced.Extend(now + replaceEvery)
	return true
}
