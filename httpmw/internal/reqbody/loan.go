package reqbody

import (
	"io"
	"net/http"
	"sync"
)

// Loan is a body that can be read only once. A transport closes a body that it
// could not send, so that is put off until it is known whether another needs it.
type Loan struct {
	body   io.ReadCloser
	lender *Outgoing

	mu                              sync.Mutex
	read, closed, settled, recalled bool
}

// Lend makes a Loan of the body that Attach gave req. It returns nil if there is
// none, or it can be read again anyway.
func (b *Outgoing) Lend(req *http.Request) *Loan {
	u, ok := req.Body.(*upload)
	if !ok || b == nil || b.get != nil {
		return nil
	}
	lent := &Loan{body: u.ReadCloser, lender: b}
	u.ReadCloser = lent
	return lent
}

func (l *Loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	recalled := l.recalled
	l.read = true
	l.mu.Unlock()
	if recalled {
		return 0, http.ErrBodyReadAfterClose
	}
	return l.body.Read(p)
}

func (l *Loan) Close() error {
	l.mu.Lock()
	l.closed = !l.read && !l.settled
	putOff := l.closed || l.recalled
	l.mu.Unlock()
	if putOff {
		return nil
	}
	return l.body.Close()
}

// Settle takes the body back if it is wanted and untouched, and reports whether it did.
func (l *Loan) Settle(wanted bool) bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	l.settled, l.recalled = true, wanted && !l.read
	recalled, owed := l.recalled, l.closed
	l.mu.Unlock()
	if owed && !recalled {
		_ = l.body.Close()
	}
	if recalled {
		l.lender.taken.Store(false)
	}
	return recalled
}
