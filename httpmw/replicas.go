package httpmw

import (
	"cmp"
	"net"
	"net/http"
	"slices"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/httpmw/internal/replicas"
	"github.com/spillway/spillway/httpmw/internal/reqbody"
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
func (t *transport) sendToReplica(req *http.Request, body *reqbody.Outgoing, plan *balance.Plan, copied *copies) reply {
	lent := body.Lend(req)
	sent := t.router.Send(req, plan, isStream(req))
	r := replyTo(req, copied, sent.Response, sent.Err)
	r.Replica = sent.Ticket
	if sent.Unsent && !r.CallersFault && r.Result.Status == classify.NoStatus {
		r.Result.Unsent = true
	}
	r.Intact = lent.Settle(r.Result.Unsent)
	return r
}
