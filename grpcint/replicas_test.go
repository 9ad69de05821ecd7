package grpcint_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

// instance is one replica. It answers with its code, after its delay.
type instance struct {
	pb.UnimplementedTestServiceServer
	address     string
	server      *grpc.Server
	health      *health.Server
	code, calls atomic.Int32
	delay       atomic.Int64
	authority   atomic.Value
}

func (i *instance) answer(ctx context.Context) error {
	i.calls.Add(1)
	i.authority.Store(metadata.ValueFromIncomingContext(ctx, ":authority")[0])
	select {
	case <-time.After(time.Duration(i.delay.Load())):
		return status.Error(codes.Code(i.code.Load()), "as told")
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (i *instance) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	return &pb.Empty{}, i.answer(ctx)
}

func (i *instance) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	if err := i.answer(stream.Context()); err != nil {
		return err
	}
	return stream.Send(&pb.StreamingOutputCallResponse{})
}

func (i *instance) serve(t *testing.T, l net.Listener, opts ...grpc.ServerOption) {
	i.server, i.health = grpc.NewServer(opts...), health.NewServer()
	pb.RegisterTestServiceServer(i.server, i)
	grpc_health_v1.RegisterHealthServer(i.server, i.health)
	go i.server.Serve(l) //nolint:errcheck // It ends with Stop.
	t.Cleanup(i.server.Stop)
}

// cluster is a client of some instances.
type cluster struct {
	pb.TestServiceClient
	t       *testing.T
	network memnet.Network
	all     []*instance
	names   *manual.Resolver
	engine  *policy.Engine
	ejected atomic.Int32
}

func stateOf(all ...*instance) (state resolver.State) {
	for _, i := range all {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: i.address})
	}
	return state
}

func (c *cluster) add(address string) *instance {
	i := &instance{address: address}
	i.delay.Store(int64(time.Millisecond))
	i.serve(c.t, c.network.Listen(address))
	return i
}

func (c *cluster) startEngine(keys string) {
	cfg, err := policy.Parse([]byte("outbound: {rules: [{name: test, grpc: grpc.testing.TestService/*, " + keys + "}]}"))
	if err != nil {
		c.t.Fatal(err)
	}
	c.engine, err = policy.New(cfg, policy.WithLogger(slog.New(slog.DiscardHandler)), policy.WithObserver(policy.ObserverFunc(func(_ context.Context, e policy.Event) {
		if e.Kind == policy.EventReplica && e.Replica.Ejected {
			c.ejected.Add(1)
		}
	})))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = c.engine.Close() })
}

func (c *cluster) dial(opts ...grpc.DialOption) *grpc.ClientConn {
	c.names = manual.NewBuilderWithScheme("test")
	c.names.InitialState(stateOf(c.all...))
	cc, err := grpc.NewClient("test:///example.com", append([]grpc.DialOption{
		grpc.WithResolvers(c.names), grpc.WithContextDialer(c.network.Dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
	}, opts...)...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = cc.Close() })
	c.TestServiceClient = pb.NewTestServiceClient(cc)
	return cc
}

// inCluster runs test in virtual time, with three replicas under a rule with these keys.
func inCluster(t *testing.T, keys string, test func(*testing.T, *cluster), opts ...grpc.DialOption) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t}
		c.all = []*instance{c.add("a:1"), c.add("b:1"), c.add("c:1")}
		c.startEngine(keys)
		c.dial(append(append(grpcint.DialOptions(c.engine), grpcint.Balanced()), opts...)...)
		test(t, c)
	})
}

// failures starts a call every 10 ms, and waits for them all.
func (c *cluster) failures(n int, opts ...grpc.CallOption) int {
	var failed atomic.Int32
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(c.t.Context(), 500*time.Millisecond)
			defer cancel()
			if _, err := c.EmptyCall(ctx, &pb.Empty{}, opts...); err != nil {
				failed.Add(1)
			}
		})
		time.Sleep(10 * time.Millisecond)
	}
	calls.Wait()
	return int(failed.Load())
}

func fail(all ...*instance) {
	for _, i := range all {
		i.code.Store(int32(codes.Unavailable))
	}
}

func hang(i *instance) { i.delay.Store(int64(time.Hour)) }

func TestABadReplicaIsEjectedAndComesBack(t *testing.T) {
	for name, fault := range map[string]func(*instance){"fails": func(i *instance) { fail(i) }, "hangs": hang} {
		inCluster(t, "breaker: {failure_count: 2}", func(t *testing.T, c *cluster) {
			c.failures(100)
			bad := c.all[0]
			fault(bad)
			if failed := c.failures(800); failed > 15 || c.ejected.Load() != 1 || len(c.engine.Status().Trips) > 0 {
				t.Errorf("one %s: %d calls failed, with %d ejections and trips %v", name, failed, c.ejected.Load(), c.engine.Status().Trips)
			}
			if group := c.engine.Status().Replicas[0]; group.Replicas[0].State != policy.ReplicaEjected || group.Replicas[1].InFlight != 0 || group.Target != "test:///example.com" {
				t.Errorf("%+v", group)
			}
			bad.code.Store(0)
			bad.delay.Store(int64(time.Millisecond))
			c.failures(3000)
			bad.calls.Store(0)
			if c.failures(300); bad.calls.Load() < 50 {
				t.Errorf("one %s: mended, it has %d calls of 300", name, bad.calls.Load())
			}
		})
	}
}

func TestAFaultThatAllShareOpensTheBreaker(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		c.failures(10)
		fail(c.all...)
		if c.failures(200); len(c.engine.Status().Trips) == 0 || c.ejected.Load() > 0 {
			t.Errorf("%d ejections, and trips %v", c.ejected.Load(), c.engine.Status().Trips)
		}
	})
}

func TestRetriesAndHedgesGoToAnotherReplica(t *testing.T) {
	inCluster(t, "retry: {budget: off}, breaker: off", func(t *testing.T, c *cluster) {
		c.failures(10)
		fail(c.all[:2]...)
		if failed := c.failures(200, grpcint.Idempotent()); failed > 0 {
			t.Errorf("%d retried calls failed", failed)
		}
	})
	inCluster(t, "hedge: {after: 20ms}, retry: {attempts: 1, budget: off}", func(t *testing.T, c *cluster) {
		c.names.InitialState(stateOf(c.all[:2]...))
		c.failures(10)
		hang(c.all[0])
		if failed := c.failures(500, grpcint.Idempotent()); failed > 0 || c.engine.Status().Routes[0].Hedges == 0 {
			t.Errorf("%d hedged calls failed: %+v", failed, c.engine.Status().Routes[0])
		}
	})
}

func TestStreamsAreBalancedAndRetriedElsewhere(t *testing.T) {
	inCluster(t, "idempotent: on, retry: {attempts: 2, budget: off}", func(t *testing.T, c *cluster) {
		c.failures(10)
		fail(c.all[0])
		for range 300 {
			stream, err := c.StreamingOutputCall(t.Context(), &pb.StreamingOutputCallRequest{})
			for err == nil {
				_, err = stream.Recv()
			}
			if err != io.EOF { //nolint:errorlint // gRPC never wraps it.
				t.Fatal(err)
			}
		}
		for _, r := range c.engine.Status().Replicas[0].Replicas {
			if r.InFlight != 0 || (r.State == policy.ReplicaEjected) != (r.Address == "a:1") {
				t.Errorf("%+v", r)
			}
		}
	})
}

func TestARollingRestartLosesNoCall(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		var restarts sync.WaitGroup
		restarts.Go(func() {
			for _, i := range c.all {
				time.Sleep(3 * time.Second)
				i.server.GracefulStop()
				time.Sleep(500 * time.Millisecond)
				i.serve(t, c.network.Listen(i.address))
			}
		})
		if failed := c.failures(1200); failed > 0 {
			t.Errorf("%d calls failed", failed)
		}
		restarts.Wait()
	})
}

func TestNewReplicasAreFoundWhileAllIsWell(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		added := c.add("d:1")
		c.names.ResolveNowCallback = func(resolver.ResolveNowOptions) { go c.names.UpdateState(stateOf(append(c.all, added)...)) }
		if failed := c.failures(1500); failed > 0 || added.calls.Load() == 0 {
			t.Errorf("%d calls failed, and the new replica had %d", failed, added.calls.Load())
		}
	})
}

func TestAUsersServiceConfigKeepsItsHealthChecks(t *testing.T) {
	own := grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"spillway": {}}], "healthCheckConfig": {"serviceName": ""}}`)
	inCluster(t, "", func(t *testing.T, c *cluster) {
		c.all[0].health.Shutdown()
		if failed := c.failures(100); failed > 0 || c.all[0].calls.Load() > 0 || c.engine.Status().Replicas[0].Replicas[0].State != policy.ReplicaDown {
			t.Errorf("%d calls failed, and the unhealthy replica had %d", failed, c.all[0].calls.Load())
		}
	}, own)
}

func TestTheInterceptorsWorkUnderAnotherBalancer(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		c.dial(append([]grpc.DialOption{grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`)}, grpcint.DialOptions(c.engine)...)...)
		if failed := c.failures(30); failed > 0 || c.all[2].calls.Load() == 0 || c.all[0].calls.Load() == 0 || len(c.engine.Status().Replicas) > 0 {
			t.Errorf("%d calls failed: %+v", failed, c.engine.Status().Replicas)
		}
	})
}

func TestTheBalancerWorksWithoutTheInterceptors(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		c.dial(grpcint.Balanced())
		fail(c.all[0])
		if failed := c.failures(500); failed == 0 || failed > 15 {
			t.Errorf("%d calls failed", failed)
		}
	})
}

func TestAClosedConnectionLeavesTheStatus(t *testing.T) {
	inCluster(t, "", func(t *testing.T, c *cluster) {
		cc := c.dial(append(grpcint.DialOptions(c.engine), grpcint.Balanced())...)
		c.failures(1)
		before := len(c.engine.Status().Replicas)
		_ = cc.Close()
		if after := len(c.engine.Status().Replicas); before != 1 || after != 0 {
			t.Errorf("there were %d groups, and then %d", before, after)
		}
	})
}

func TestFailover(t *testing.T) {
	inCluster(t, "failover: [eu:1, us:1]", func(t *testing.T, c *cluster) {
		second, third := c.add("eu:1"), c.add("us:1")
		c.dial(append(grpcint.DialOptions(c.engine), grpcint.Balanced(), grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			if address != second.address {
				time.Sleep(50 * time.Millisecond) // A place that is still connecting is not one that cannot serve.
			}
			return c.network.Dial(ctx, address)
		}))...)
		if c.failures(100) > 0 || second.calls.Load() > 0 {
			t.Fatal("calls left a place that was well")
		}
		fail(c.all...)
		failed := c.failures(500)
		if failed > 15 || int(second.calls.Load()) != 500-failed || third.calls.Load() > 0 || len(c.engine.Status().Trips) > 0 {
			t.Errorf("%d writes failed, and the other places had %d and %d", failed, second.calls.Load(), third.calls.Load())
		}
		c.network.Down("eu:1")
		synctest.Wait()
		if failed := c.failures(100); failed > 2 {
			t.Errorf("with the second place down, %d calls failed", failed)
		}
		for _, i := range c.all {
			i.code.Store(0)
		}
		c.failures(3000)
		third.calls.Store(0)
		if c.failures(100) > 0 || third.calls.Load() > 0 {
			t.Errorf("%d calls have not come back", third.calls.Load())
		}
	})
}

func TestFailoverFromAPlaceThatIsGoneOrHung(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*cluster)
		lost  int
	}{
		"has no address": {func(c *cluster) { c.names.InitialState(resolver.State{}) }, 0},
		// The calls of one deadline are sent before the first of them fails.
		"hangs": {func(c *cluster) { hang(c.all[0]); hang(c.all[1]); hang(c.all[2]) }, 70},
	} {
		inCluster(t, "failover: eu:1", func(t *testing.T, in *cluster) {
			second := in.add("eu:1")
			c.fault(in)
			if failed := in.failures(500); failed > c.lost || int(second.calls.Load()) != 500-failed {
				t.Errorf("from a place that %s: %d calls failed, and the second had %d", name, failed, second.calls.Load())
			}
		})
	}
}

func TestFailoverOverTLSUsesEachPlacesName(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // Its certificate is for example.com and *.example.com.
	issuer.Close()
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())
	sockets := map[string]string{}
	start := func(address string) *instance {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		i := &instance{address: address}
		i.serve(t, l, grpc.Creds(credentials.NewServerTLSFromCert(&issuer.TLS.Certificates[0])))
		sockets[address] = l.Addr().String()
		return i
	}
	home, impostor, spare := start("a:1"), start("impostor.test:443"), start("eu.example.com:443")
	c := &cluster{t: t, all: []*instance{home}}
	c.startEngine("failover: [impostor.test:443, eu.example.com:443]")
	c.dial(append(grpcint.DialOptions(c.engine), grpcint.Balanced(), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", sockets[address])
		}))...)
	for _, want := range []struct {
		at        *instance
		authority string
	}{{home, "example.com"}, {spare, "eu.example.com:443"}} {
		if _, err := c.EmptyCall(t.Context(), &pb.Empty{}, grpcint.Idempotent()); err != nil || want.at.authority.Load() != want.authority {
			t.Errorf("%v, with the authority %v", err, want.at.authority.Load())
		}
		home.server.GracefulStop()
	}
	if impostor.calls.Load() > 0 {
		t.Error("a place whose certificate has another name got a call")
	}
}
