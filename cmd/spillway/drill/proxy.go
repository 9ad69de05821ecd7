package drill

import (
	"context"
	"fmt"
	"strings"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy is an Injector that stands in front of a dependency, as a TCP proxy.
// It runs in this process, so no fault of its making can outlive it.
type Proxy struct {
	listen, upstream string
	running          *toxiproxy.Proxy
}

// StartProxy forwards connections from listen to upstream, until Close.
func StartProxy(listen, upstream string) (*Proxy, error) {
	p := &Proxy{listen: listen, upstream: upstream}
	if err := p.start(); err != nil {
		return nil, err
	}
	p.listen = p.running.Listen
	return p, nil
}

// start makes a new toxiproxy each time, as restarting one races with its stop.
func (p *Proxy) start() error {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p.running = toxiproxy.NewProxy(server, "drill", p.listen, p.upstream)
	return p.running.Start()
}

// Addr returns the address that the proxy listens on.
func (p *Proxy) Addr() string { return p.listen }

// Close breaks every connection and frees the address.
func (p *Proxy) Close() { p.running.Stop() }

// Inject delays what is sent to the dependency, or breaks its connections and
// refuses new ones.
func (p *Proxy) Inject(f Fault) (end func() error, err error) {
	if f.Delay == 0 {
		p.running.Stop()
		return p.start, nil
	}
	// Held replies could not be flushed to callers who have given up, and
	// toxiproxy stalls on those when the fault ends. So requests are held.
	toxic := fmt.Sprintf(`{"name": "slow", "type": "latency", "stream": "upstream", "attributes": {"latency": %d}}`, f.Delay.Milliseconds())
	if _, err := p.running.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
		return nil, err
	}
	return func() error { return p.running.Toxics.RemoveToxic(context.Background(), "slow") }, nil
}
