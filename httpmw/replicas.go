package httpmw

import (
	"cmp"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw/internal/replicas"
	"github.com/spillway/spillway/internal/balance"
)

// WithResolver looks up the hosts that have `replicas: dns`, in place of
// net.DefaultResolver.
func WithResolver(resolver *net.Resolver) Option {
	return func(t *transport) { t.resolver = resolver }
}

// WithLayer puts a RoundTripper of yours, such as one for tracing or signing,
// between the policy and the base transport. HTTPS replicas need that in place of
// a base that is wrapped already, since each gets its own copy of an
// *http.Transport. layer is called for each copy. The first layer is outermost.
func WithLayer(layer func(next http.RoundTripper) http.RoundTripper) Option {
	return func(t *transport) { t.layers = append(t.layers, layer) }
}

func (t *transport) startRouter(base http.RoundTripper) {
	wrap := func(next http.RoundTripper) http.RoundTripper {
		for _, layer := range slices.Backward(t.layers) {
			next = layer(next)
		}
		return next
	}
	t.router = replicas.NewRouter(base, wrap, cmp.Or(t.resolver, net.DefaultResolver), t.engine.Logger())
}

// sendToReplica is the round trip of a call whose rule has replicas or failover.
func (t *transport) sendToReplica(req *http.Request, body *requestBody, plan *balance.Plan, copied *copies) reply {
	var lent *loan
	if u, ok := req.Body.(*upload); ok && body.get == nil {
		lent = &loan{body: u.ReadCloser}
		u.ReadCloser = lent
	}
	sent := t.router.Send(req, plan, isStream(req))
	r := replyTo(req, copied, sent.Response, sent.Err)
	r.Replica = sent.Ticket
	if sent.Unsent && !r.CallersFault && r.Result.Status == classify.NoStatus {
		r.Result.Unsent = true
	}
	if lent != nil && lent.settle(r.Result.Unsent) {
		r.Intact = true
		body.taken.Store(false)
	}
	return r
}

// loan is a body that can be read only once. A transport closes a body that it
// could not send, so that is put off until it is known whether another needs it.
type loan struct {
	body io.ReadCloser

	mu                              sync.Mutex
	read, closed, settled, recalled bool
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	recalled := l.recalled
	l.read = true
	l.mu.Unlock()
	if recalled {
		return 0, http.ErrBodyReadAfterClose
	}
	return l.body.Read(p)
}

func (l *loan) Close() error {
	l.mu.Lock()
	l.closed = !l.read && !l.settled
	putOff := l.closed || l.recalled
	l.mu.Unlock()
	if putOff {
		return nil
	}
	return l.body.Close()
}

// settle takes the body back if it is wanted and untouched, and reports whether it did.
func (l *loan) settle(wanted bool) bool {
	l.mu.Lock()
	l.settled, l.recalled = true, wanted && !l.read
	recalled, owed := l.recalled, l.closed
	l.mu.Unlock()
	if owed && !recalled {
		_ = l.body.Close()
	}
	return recalled
}
