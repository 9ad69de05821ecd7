package main

import (
	"errors"
	"net"
	"time"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

const (
	catalogTarget   = "dns:///catalog.test:50051"
	catalogReplicas = 3
	// oneReplica names the first of them, as a dependency that a drill can break.
	oneReplica = "one replica"
)

// slowReplica is not in drills.yaml, since a fault that is written into a policy
// strikes every replica alike.
var slowReplica = drill.Drill{
	Name: "one replica is slow", Slow: oneReplica, Delay: 3 * time.Second, For: 5 * time.Second,
	Expect: drill.Expect{
		Recovers: 10 * time.Second,
		Load: map[string]drill.ExpectLoad{
			"pages":  {Success: 0.999, P99: 1200 * time.Millisecond},
			"orders": {Success: 0.999, P99: 1200 * time.Millisecond},
		},
	},
}

// startReplicas serves the catalog at three addresses, each behind its own proxy.
// Being in one process, they share one engine and one status page. The resolver
// that it returns stands in for DNS.
func (s *shop) startReplicas() (resolver.Builder, error) {
	var proxies everyReplica
	var found resolver.State
	for range catalogReplicas {
		listener, err := net.Listen("tcp", anyPort)
		if err != nil {
			return nil, err
		}
		go s.catalog.server.Serve(listener) //nolint:errcheck // It ends with Stop.
		proxy, err := s.startProxy(listener.Addr().String())
		if err != nil {
			return nil, err
		}
		proxies = append(proxies, proxy)
		found.Addresses = append(found.Addresses, resolver.Address{Addr: proxy.Addr()})
	}
	s.faults["catalog"], s.faults[oneReplica] = proxies, proxies[0]
	names := manual.NewBuilderWithScheme("dns")
	names.InitialState(found)
	return names, nil
}

// everyReplica brings a fault to all of them.
type everyReplica []*drill.Proxy

func (proxies everyReplica) Inject(f drill.Fault) (func() error, error) {
	var ends []func() error
	endAll := func() (err error) {
		for _, end := range ends {
			err = errors.Join(err, end())
		}
		return err
	}
	for _, proxy := range proxies {
		end, err := proxy.Inject(f)
		if err != nil {
			return nil, errors.Join(err, endAll())
		}
		ends = append(ends, end)
	}
	return endAll, nil
}
