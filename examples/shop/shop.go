package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/resolver"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/cmd/spillway/drill"
	"github.com/spillway/spillway/examples/internal/tracing"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

//go:embed policies drills.yaml
var files embed.FS

// policyOff lets every call through untouched.
const policyOff = "inbound: {defaults: {exempt: true}}\noutbound: {defaults: {exempt: true}}\n"

const anyPort = "127.0.0.1:0"

// settings say how to run a shop.
type settings struct {
	policyOff bool
	// redis, if set, holds the storefront's cluster limit.
	redis redis.UniversalClient
	// storefrontAddr and statusAddr default to any port on loopback.
	storefrontAddr, statusAddr string
	// finishEvery is the pace at which pending orders are tried. Default: 200ms.
	finishEvery time.Duration
	// storefrontTraces and catalogTraces default to no tracing.
	storefrontTraces, catalogTraces tracing.Service
	log                             *slog.Logger
	options                         []policy.Option
	// metrics, if set, is served beside the status pages.
	metrics http.Handler
}

func (how *settings) startTracing(ctx context.Context) (err error) {
	how.storefrontTraces, err = tracing.Start(ctx, "storefront")
	if err == nil {
		how.catalogTraces, err = tracing.Start(ctx, "catalog")
	}
	return err
}

func (how *settings) stopTracing() error {
	return errors.Join(how.storefrontTraces.Stop(), how.catalogTraces.Stop())
}

// environment is what a service is given to run in.
type environment struct {
	policyFile string
	options    []policy.Option
	network    http.RoundTripper
	traces     tracing.Service
}

// shop is every service, on loopback. Each dependency is reached through a
// proxy, so that a drill can make the network to it slow or dead.
type shop struct {
	settings
	// dir holds the policy files that the services follow, and the drills.
	dir                      string
	storefrontURL, statusURL string
	storefront               *storefront
	catalog                  *catalog
	credited                 sync.Map
	faults                   map[string]drill.Injector
	catalogNames             resolver.Builder
	network                  *http.Transport
	closers                  []func()
}

func openShop(how settings) (*shop, error) {
	s := &shop{settings: how, faults: map[string]drill.Injector{}}
	for _, start := range []func() error{s.writePolicies, s.startOutside, s.startCatalog, s.startStorefront, s.startStatus, s.writeDrills} {
		if err := start(); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *shop) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *shop) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

func (s *shop) path(file string) string { return filepath.Join(s.dir, file) }

func (s *shop) writePolicies() (err error) {
	s.dir, err = os.MkdirTemp("", "shop")
	if err != nil {
		return err
	}
	s.onClose(func() { os.RemoveAll(s.dir) })
	for _, file := range []string{"storefront.yaml", "catalog.yaml"} {
		text := embedded("policies/" + file)
		if s.policyOff {
			text = policyOff
		} else if s.redis == nil {
			text = strings.ReplaceAll(text, "scope: cluster", "scope: local")
		}
		err = errors.Join(err, os.WriteFile(s.path(file), []byte(text), 0o600))
	}
	return err
}

func (s *shop) writeDrills() error {
	return os.WriteFile(s.path("drills.yaml"), drillsFor(s.storefrontURL, s.statusURL), 0o600)
}

func drillsFor(storefrontURL, statusURL string) []byte {
	return []byte(strings.NewReplacer("${STOREFRONT}", storefrontURL, "${STATUS}", statusURL).Replace(embedded("drills.yaml")))
}

func embedded(name string) string {
	data, err := files.ReadFile(name)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func (s *shop) startOutside() error {
	// This stands in for DNS, so that the policies can name real-looking hosts.
	hosts := map[string]string{}
	for _, outside := range []struct {
		name, host string
		handler    http.Handler
	}{
		{"database", databaseHost, newDatabase()}, {"prices", pricesHost, newPriceAPI()}, {"loyalty", loyaltyHost, newLoyalty(&s.credited)},
	} {
		addr, err := s.serveHTTP(anyPort, outside.handler)
		if err != nil {
			return err
		}
		proxy, err := s.startProxy(addr)
		if err != nil {
			return err
		}
		s.faults[outside.name], hosts[outside.host+":80"] = proxy, proxy.Addr()
	}
	s.network = &http.Transport{
		MaxIdleConnsPerHost: 100,
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, hosts[addr])
		},
	}
	s.onClose(s.network.CloseIdleConnections)
	return nil
}

func (s *shop) environment(service string, traces tracing.Service) environment {
	return environment{
		policyFile: s.path(service + ".yaml"),
		options:    slices.Concat(traces.EngineOptions(), s.options, []policy.Option{policy.WithLogger(s.log.With("service", service))}),
		network:    traces.Transport(s.network),
		traces:     traces,
	}
}

func (s *shop) startCatalog() (err error) {
	s.catalog, err = newCatalog(s.environment("catalog", s.catalogTraces))
	if err != nil {
		return err
	}
	s.onClose(s.catalog.close)
	s.catalogNames, err = s.startReplicas()
	return err
}

func (s *shop) startStorefront() (err error) {
	env := s.environment("storefront", s.storefrontTraces)
	if s.redis != nil {
		env.options = append(env.options, policy.WithStore(redisx.NewStore(s.redis)))
	}
	s.storefront, err = newStorefront(env, s.catalogNames)
	if err != nil {
		return err
	}
	s.onClose(s.storefront.close)

	ctx, stop := context.WithCancel(context.Background())
	var finishing sync.WaitGroup
	finishing.Go(func() { s.storefront.finishOrders(ctx, cmp.Or(s.finishEvery, 200*time.Millisecond)) })
	s.onClose(func() { stop(); finishing.Wait() })

	addr, err := s.serveHTTP(cmp.Or(s.storefrontAddr, anyPort), env.traces.Handler(s.storefront.handler))
	s.storefrontURL = "http://" + addr
	return err
}

func (s *shop) startStatus() error {
	mux := http.NewServeMux()
	mux.Handle("/storefront/", admin.Handler(s.storefront.engine))
	mux.Handle("/catalog/", admin.Handler(s.catalog.engine))
	if s.metrics != nil {
		mux.Handle("/metrics", s.metrics)
	}
	mux.Handle("/{$}", http.RedirectHandler("/storefront/", http.StatusFound))
	addr, err := s.serveHTTP(cmp.Or(s.statusAddr, anyPort), mux)
	s.statusURL = "http://" + addr
	return err
}

// serveHTTP returns the address that it listens on.
func (s *shop) serveHTTP(addr string, handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	s.onClose(func() { server.Close() })
	return listener.Addr().String(), nil
}

func (s *shop) startProxy(upstream string) (*drill.Proxy, error) {
	proxy, err := drill.StartProxy(anyPort, upstream)
	if err == nil {
		s.onClose(proxy.Close)
	}
	return proxy, err
}
