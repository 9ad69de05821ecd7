package httpmw_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/policy/policytest"
)

// instance is a server on loopback that answers with its status, and counts.
type instance struct {
	*httptest.Server
	status, calls, conns atomic.Int32
	last                 atomic.Pointer[arrival]
}

type arrival struct {
	host, uri, proto, tlsName, authorization, body string
}

func (i *instance) address() string { return i.Listener.Addr().String() }

func newInstance(t *testing.T) *instance {
	i := new(instance)
	i.status.Store(http.StatusOK)
	i.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got := arrival{host: r.Host, uri: r.RequestURI, proto: r.Proto, authorization: r.Header.Get("Authorization"), body: string(body)}
		if r.TLS != nil {
			got.tlsName = r.TLS.ServerName
		}
		i.last.Store(&got)
		i.calls.Add(1)
		w.WriteHeader(int(i.status.Load()))
		_, _ = io.WriteString(w, "an answer")
	}))
	i.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	i.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			i.conns.Add(1)
		case http.StateClosed:
			i.conns.Add(-1)
		}
	}
	t.Cleanup(i.Close)
	return i
}

func instances(t *testing.T, n int, start func(*httptest.Server)) (all []*instance, list string) {
	var addresses []string
	for range n {
		i := newInstance(t)
		i.EnableHTTP2 = true
		start(i.Server)
		all, addresses = append(all, i), append(addresses, `"`+i.address()+`"`)
	}
	return all, "[" + strings.Join(addresses, ", ") + "]"
}

var (
	plain  = (*httptest.Server).Start
	secure = (*httptest.Server).StartTLS
)

// nowhere is an address that localDialer refuses.
const nowhere = "down.test:80"

// localDialer reaches only loopback, and the names that it is given.
func localDialer(names map[string]string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if known, ok := names[address]; ok {
			address = known
		} else if !strings.HasPrefix(address, "127.0.0.1:") {
			return nil, fmt.Errorf("no route to %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
}

// routed is a client under one rule for example.com, the name in httptest's certificate.
type routed struct {
	*http.Client
	t      *testing.T
	engine *policy.Engine
	log    syncText
}

type syncText struct {
	sync.Mutex
	strings.Builder
}

func (s *syncText) Write(p []byte) (int, error) {
	s.Lock()
	defer s.Unlock()
	return s.Builder.Write(p)
}

func ruleFor(t *testing.T, keys string) policy.Config {
	cfg, err := policy.Parse([]byte("outbound: {rules: [{name: api, http: example.com/, " + keys + "}]}"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func newRouted(t *testing.T, keys string, base http.RoundTripper, opts ...httpmw.Option) *routed {
	r := &routed{t: t}
	var err error
	r.engine, err = policy.New(ruleFor(t, keys), policy.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))))
	if err != nil {
		t.Fatal(err)
	}
	if base == nil {
		base = &http.Transport{DialContext: localDialer(nil)}
	}
	r.Client = &http.Client{Transport: httpmw.Transport(r.engine, base, opts...)}
	t.Cleanup(func() { r.CloseIdleConnections(); _ = r.engine.Close() })
	return r
}

// call returns the status, or 0 for an error. Its body cannot be read twice.
func (r *routed) call(method, url string) int {
	var body io.Reader
	if method == http.MethodPost {
		body = &onceBody{Reader: strings.NewReader("an order")}
	}
	req, _ := http.NewRequestWithContext(r.t.Context(), method, url, body)
	req.Header.Set("Authorization", "secret")
	resp, err := r.Do(req)
	if err != nil {
		r.t.Log(err)
		return 0
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode
}

// onceBody cannot be read after it is closed, as a file cannot.
type onceBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *onceBody) Read(p []byte) (int, error) {
	if b.closes.Load() > 0 {
		return 0, io.ErrClosedPipe
	}
	return b.Reader.Read(p)
}

func (b *onceBody) Close() error { b.closes.Add(1); return nil }

func (r *routed) failures(n int, method, url string) (failed int) {
	for range n {
		if r.call(method, url) != http.StatusOK {
			failed++
		}
	}
	return failed
}

// until makes calls, none of which may fail, until done holds.
func (r *routed) until(what, url string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if status := r.call(http.MethodPost, url); status != http.StatusOK || time.Now().After(deadline) {
			r.t.Fatalf("waiting for %s: status %d", what, status)
		}
	}
}

func reached(all ...*instance) func() bool {
	return func() bool {
		for _, i := range all {
			if i.calls.Load() == 0 {
				return false
			}
		}
		return true
	}
}

func trusting(i *instance) *http.Transport {
	roots := i.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DialContext: localDialer(nil)}
}

func TestReplicasKeepTheHostTheTLSNameAndHTTP2(t *testing.T) {
	for _, http2 := range []bool{true, false} {
		all, list := instances(t, 3, secure)
		base := trusting(all[0])
		base.ForceAttemptHTTP2 = http2
		newRouted(t, "replicas: "+list, base).until("every replica", "https://example.com/a?b", reached(all...))
		want := arrival{"example.com", "/a?b", map[bool]string{true: "HTTP/2.0", false: "HTTP/1.1"}[http2], "example.com", "secret", "an order"}
		for _, i := range all {
			if got := *i.last.Load(); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	}
}

func TestACallThatNeverLeftGoesToAnotherReplica(t *testing.T) {
	good, _ := instances(t, 1, secure)
	notTLS, _ := instances(t, 1, plain)
	c := newRouted(t, fmt.Sprintf("retry: off, replicas: [%q, %q, %q]", nowhere, notTLS[0].address(), good[0].address()), trusting(good[0]))
	if failed := c.failures(50, http.MethodPost, "https://example.com/"); failed > 0 || good[0].calls.Load() != 50 || good[0].last.Load().body != "an order" {
		t.Errorf("%d calls failed, and %d arrived, the last as %+v", failed, good[0].calls.Load(), good[0].last.Load())
	}
	if route := c.engine.Status().Routes[0]; route.Retries != 0 || route.Breaker != policy.StateClosed {
		t.Errorf("%+v", route)
	}
}

func TestABodyIsClosedOnceWhenNoReplicaCanBeReached(t *testing.T) {
	c := newRouted(t, "replicas: [a.test:1, b.test:1]", nil)
	body := &onceBody{Reader: strings.NewReader("an order")}
	if _, err := c.Post("http://example.com/", "text/plain", body); err == nil || !strings.Contains(err.Error(), "no route") || body.closes.Load() != 1 {
		t.Errorf("%v, and the body was closed %d times", err, body.closes.Load())
	}
}

func TestABadReplicaIsEjectedAndTheBreakerStaysClosed(t *testing.T) {
	all, list := instances(t, 2, plain)
	all[0].status.Store(http.StatusInternalServerError)
	c := newRouted(t, "breaker: {failure_count: 2}, replicas: "+list, nil)
	state := func() (state policy.ReplicaState) {
		for _, r := range c.engine.Status().Replicas[0].Replicas {
			if r.Address == all[0].address() {
				state = r.State
			}
		}
		return state
	}
	failed := c.failures(1, http.MethodPost, "http://example.com/")
	for i := 0; i < 5000 && state() != policy.ReplicaEjected; i++ {
		failed += c.failures(1, http.MethodPost, "http://example.com/")
	}
	if state() != policy.ReplicaEjected || failed > 10 || failed != int(all[0].calls.Load()) {
		t.Errorf("it is %s after %d calls, and %d failed", state(), all[0].calls.Load(), failed)
	}
	all[1].status.Store(http.StatusInternalServerError)
	c.failures(20, http.MethodPost, "http://example.com/")
	if len(c.engine.Status().Trips) == 0 {
		t.Error("the breaker stayed closed though every replica fails")
	}
}

func TestARetryGoesToAnotherReplica(t *testing.T) {
	all, list := instances(t, 3, plain)
	all[0].status.Store(http.StatusServiceUnavailable)
	all[1].status.Store(http.StatusServiceUnavailable)
	c := newRouted(t, "retry: {budget: off, backoff: 0s}, breaker: off, replicas: "+list, nil)
	if failed := c.failures(100, http.MethodGet, "http://example.com/"); failed > 0 {
		t.Errorf("%d calls failed", failed)
	}
}

func TestFailover(t *testing.T) {
	all, _ := instances(t, 3, plain)
	first, second, other := all[0], all[1], all[2]
	names := map[string]string{"example.com:80": first.address(), "eu.test:80": second.address(), "other.test:80": other.address()}
	c := newRouted(t, "failover: [http://"+nowhere+", http://eu.test/v%2F1/]", &http.Transport{DialContext: localDialer(names)})
	if c.failures(20, http.MethodPost, "http://example.com/") > 0 || second.calls.Load() > 0 {
		t.Fatal("calls left a place that was well")
	}

	first.status.Store(http.StatusServiceUnavailable)
	if c.call(http.MethodPost, "http://example.com/") != http.StatusServiceUnavailable || second.calls.Load() > 0 {
		t.Error("a write that had arrived was sent to a second place")
	}
	if c.call(http.MethodGet, "http://example.com/a%2Fb?c") != http.StatusOK {
		t.Fatal("a read was not retried in the second place")
	}
	if got, want := *second.last.Load(), (arrival{"eu.test", "/v%2F1/a%2Fb?c", "HTTP/1.1", "", "secret", ""}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if failed := c.failures(40, http.MethodPost, "http://example.com/"); failed > 6 || len(c.engine.Status().Trips) > 0 {
		t.Errorf("%d writes failed; trips: %v", failed, c.engine.Status().Trips)
	}

	other.status.Store(http.StatusServiceUnavailable)
	before := second.calls.Load()
	if c.failures(8, http.MethodPost, "http://other.test/"); second.calls.Load() != before {
		t.Error("another host's calls, and its credentials, failed over")
	}

	first.status.Store(http.StatusOK)
	first.calls.Store(0)
	c.until("calls to come back", "http://example.com/", func() bool { return first.calls.Load() > 5 })
}

// A queue gives a write a key, with which net/http sends it again if it loses the
// connection. That the second dial is refused does not show that the write never left.
func TestAWriteThatArrivedIsNotDeniedByTheNextPlace(t *testing.T) {
	first := httptest.NewUnstartedServer(nil)
	first.Config.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			_ = first.Listener.Close()
			panic(http.ErrAbortHandler)
		}
	})
	first.Start()
	defer first.Close()
	second, _ := instances(t, 1, plain)
	second[0].status.Store(http.StatusNotFound)
	engine, err := policy.New(ruleFor(t, "failover: http://eu.test, fallback: {queue: on}"),
		policy.WithSpool(new(policytest.Spool)), policy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	names := map[string]string{"example.com:80": first.Listener.Addr().String(), "eu.test:80": second[0].address()}
	c := &routed{t: t, Client: &http.Client{Transport: httpmw.Transport(engine, &http.Transport{DialContext: localDialer(names)})}}
	defer c.CloseIdleConnections()
	c.call(http.MethodGet, "http://example.com/1")
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodDelete, "http://example.com/1", nil)
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		t.Errorf("a write that may have been applied got %s", resp.Status)
	}
}

func TestAReplicaThatLeavesThePolicyLosesItsConnections(t *testing.T) {
	all, list := instances(t, 2, secure)
	c := newRouted(t, "replicas: "+list, trusting(all[0]))
	c.until("both replicas", "https://example.com/", reached(all...))
	if err := c.engine.Apply(ruleFor(t, `replicas: "`+all[1].address()+`"`)); err != nil {
		t.Fatal(err)
	}
	before := all[0].calls.Load()
	c.until("its connection to close", "https://example.com/", func() bool { return all[0].conns.Load() == 0 })
	if all[0].calls.Load() != before {
		t.Error("it still got calls")
	}
}

// nameServer answers every query for an A record, over UDP on loopback.
func nameServer(t *testing.T, addresses *atomic.Pointer[[]string]) *net.Resolver {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		packet := make([]byte, 1500)
		for {
			n, from, err := socket.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative, m.Additionals = true, true, nil
			for _, address := range *addresses.Load() {
				if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
					m.Answers = append(m.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
						Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
					})
				}
			}
			answer, _ := m.Pack()
			_, _ = socket.WriteTo(answer, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", socket.LocalAddr().String())
	}}
}

func TestReplicasFollowDNS(t *testing.T) {
	t.Parallel()
	all, _ := instances(t, 3, secure)
	base := trusting(all[0])
	base.DialContext = localDialer(map[string]string{"127.0.0.2:443": all[0].address(), "127.0.0.3:443": all[1].address(), "127.0.0.4:443": all[2].address()})
	var addresses atomic.Pointer[[]string]
	addresses.Store(&[]string{"127.0.0.2", "127.0.0.3"})
	c := newRouted(t, "replicas: dns", base, httpmw.WithResolver(nameServer(t, &addresses)))
	c.until("both addresses", "https://example.com/", reached(all[:2]...))
	addresses.Store(&[]string{"127.0.0.3", "127.0.0.4"})
	c.until("the new address", "https://example.com/", reached(all[2]))
	c.until("the old one's connection to close", "https://example.com/", func() bool { return all[0].conns.Load() == 0 })
	if got := all[2].last.Load(); got.tlsName != "example.com" || got.proto != "HTTP/2.0" || all[1].conns.Load() != 1 {
		t.Errorf("got %+v, and the replica that stayed has %d connections", got, all[1].conns.Load())
	}
}

func TestAHostWithNoAddressesIsLeftToTheDialer(t *testing.T) {
	all, _ := instances(t, 1, plain)
	var addresses atomic.Pointer[[]string]
	addresses.Store(new([]string))
	base := &http.Transport{DialContext: localDialer(map[string]string{"example.com:80": all[0].address()})}
	newRouted(t, "replicas: dns", base, httpmw.WithResolver(nameServer(t, &addresses))).until("the host", "http://example.com/", reached(all...))
}

func TestAProxyIsNotBypassed(t *testing.T) {
	all, list := instances(t, 2, plain)
	proxy, _ := instances(t, 1, plain)
	through, _ := url.Parse(proxy[0].URL)
	c := newRouted(t, "replicas: "+list, &http.Transport{Proxy: http.ProxyURL(through), DialContext: localDialer(nil)})
	c.failures(10, http.MethodGet, "http://example.com/a")
	if proxy[0].calls.Load() != 10 || proxy[0].last.Load().uri != "http://example.com/a" || all[0].calls.Load()+all[1].calls.Load() > 0 {
		t.Errorf("the proxy had %d calls, the last %+v", proxy[0].calls.Load(), proxy[0].last.Load())
	}
	if !strings.Contains(c.log.String(), "through a proxy") {
		t.Errorf("the log says %q", c.log.String())
	}
}

// signing is a layer of the user's own.
type signing struct{ next http.RoundTripper }

func (s signing) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "signed for "+req.Host)
	return s.next.RoundTrip(req)
}

func TestReplicasUnderTheUsersOwnLayers(t *testing.T) {
	check := func(all []*instance) {
		t.Helper()
		for _, i := range all {
			if got := i.last.Load(); got.host != "example.com" || got.authorization != "signed for example.com" {
				t.Errorf("got %+v", got)
			}
		}
	}
	all, list := instances(t, 2, plain)
	newRouted(t, "replicas: "+list, signing{&http.Transport{DialContext: localDialer(nil)}}).until("both", "http://example.com/", reached(all...))
	check(all)

	all, list = instances(t, 2, secure)
	layer := httpmw.WithLayer(func(next http.RoundTripper) http.RoundTripper { return signing{next} })
	newRouted(t, "replicas: "+list, trusting(all[0]), layer).until("both", "https://example.com/", reached(all...))
	check(all)

	host, _ := instances(t, 1, secure)
	base := trusting(host[0])
	base.DialContext = localDialer(map[string]string{"example.com:443": host[0].address()})
	c := newRouted(t, "replicas: "+list, signing{base})
	c.until("the host itself", "https://example.com/", reached(host...))
	if !strings.Contains(c.log.String(), "WithLayer") {
		t.Errorf("the log says %q", c.log.String())
	}
}
