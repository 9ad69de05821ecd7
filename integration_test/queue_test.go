package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/grpcint"
	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// lastQueued is a Spool that shows what a real one would be given.
type lastQueued struct{ policy.QueuedCall }

func (s *lastQueued) Enqueue(_ context.Context, call policy.QueuedCall, _ int) error {
	s.QueuedCall = call
	return nil
}

func TestWhatIsQueuedLosesNoDataAndHoldsNoSecret(t *testing.T) {
	spool := new(lastQueued)
	e := outbound(t, "breaker: {force: open}, fallback: {queue: {keep: [X-Tenant, cart_token], drop: [key, access_token, X-Api-Key]}}", policy.WithSpool(spool))
	c, base := &http.Client{Transport: httpmw.Transport(e, nil)}, "http://"+closedPort(t)
	for _, test := range []struct{ query, header, want string }{
		{"?user=1&access_token=s&key=s&cart_token=2", "X-Tenant", "?user=1&cart_token=2 map[X-Tenant:[v]]"},
		{"", "X-Api-Key", " map[]"},
		{"", "X-Unknown", "not queued"},
		{"", "Authorization", "not queued"},
		{"", "Cookie", "not queued"},
		{"?api_key=s", "Accept", "not queued"},
		{"?session_id=1", "Accept", "not queued"},
		{"?apiToken=s", "Accept", "not queued"},
	} {
		got := "not queued"
		if fetch(c, request(t.Context(), http.MethodDelete, base+test.query, nil, test.header, "v")).status == http.StatusAccepted {
			got = fmt.Sprint(strings.TrimPrefix(spool.Target, base), " ", spool.Header)
		}
		equal(t, test.query+" "+test.header, got, test.want)
	}
}

func TestARedirectedReplayIsNotTakenForDelivered(t *testing.T) {
	for status, delivered := range map[int]bool{301: false, 302: false, 303: false, 307: true, 308: true} {
		var applied atomic.Bool
		c, url := httpServer(t, http1, engine(t, "{}"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/points" {
				http.Redirect(w, r, "/elsewhere", status)
			} else {
				applied.Store(r.Method == http.MethodPost)
			}
		}))
		err := httpmw.Replayer(c)(t.Context(), policy.QueuedCall{Protocol: policy.HTTP, Method: http.MethodPost, Target: url + "/points", Key: "k"})
		if applied.Load() != delivered || (err == nil) != delivered || errors.Is(err, policy.ErrUndeliverable) == delivered {
			t.Errorf("after a %d: applied = %v, error = %v", status, applied.Load(), err)
		}
	}
}

func TestAReplayGoesOnlyToItsOwnTarget(t *testing.T) {
	var hits [2]atomic.Int64
	var conns []*grpc.ClientConn
	for i := range hits {
		shard := &service{unary: func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			hits[i].Add(1)
			return new(pb.SimpleResponse), nil
		}}
		conns = append(conns, dial(t, nil, grpcServer(t, nil, func(g *grpc.Server) { pb.RegisterTestServiceServer(g, shard) })))
	}
	call := policy.QueuedCall{Protocol: policy.GRPC, Method: pb.TestService_UnaryCall_FullMethodName, Target: conns[1].Target(), Key: "k"}
	equal(t, "with no connection to it", errors.Is(grpcint.Replayer(conns[0])(t.Context(), call), policy.ErrUndeliverable), true)
	equal(t, "with one", grpcint.Replayer(conns...)(t.Context(), call), nil)
	equal(t, "hits", [2]int64{hits[0].Load(), hits[1].Load()}, [2]int64{0, 1})
}

func TestAReplayThatKeepsFailingOpensNoBreaker(t *testing.T) {
	e := outbound(t, touchy)
	c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	for range 5 {
		err := httpmw.Replayer(c)(t.Context(), policy.QueuedCall{Protocol: policy.HTTP, Method: http.MethodPost, Target: url, Key: "k"})
		equal(t, "to be tried again", err != nil && !errors.Is(err, policy.ErrUndeliverable), true)
	}
	equal(t, "state", state(t, e), policy.StateClosed)
}

func TestAReplayIsJudgedByItsRule(t *testing.T) {
	e := outbound(t, "results: {failure: [207], success: [409, ALREADY_EXISTS]}")
	for status, delivered := range map[int]bool{200: true, 207: false, 409: true} {
		c, url := httpServer(t, http1, e, nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		err := httpmw.Replayer(c)(t.Context(), policy.QueuedCall{Protocol: policy.HTTP, Method: http.MethodPost, Target: url, Key: "k"})
		equal(t, fmt.Sprint("delivered after a ", status), err == nil, delivered)
	}
	applied := &service{unary: func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
		return nil, status.Error(codes.AlreadyExists, "it is done")
	}}
	conn := dial(t, e, grpcServer(t, nil, func(g *grpc.Server) { pb.RegisterTestServiceServer(g, applied) }))
	call := policy.QueuedCall{Protocol: policy.GRPC, Method: pb.TestService_UnaryCall_FullMethodName, Target: conn.Target(), Key: "k"}
	equal(t, "after ALREADY_EXISTS", grpcint.Replayer(conn)(t.Context(), call), nil)
}

func TestANestedCallsOverrideDeliversNothing(t *testing.T) {
	absent := errors.New("absent")
	e := outbound(t, "retry: off", policy.WithClassifier(func(_ policy.Route, r classify.Result, err error) classify.Result {
		if errors.Is(err, absent) {
			r.Class = classify.Success
		}
		return r
	}))
	replay := policy.FuncReplayer(e, func(ctx context.Context, _ policy.QueuedCall) error {
		_, _ = policy.Do(ctx, e, "db.seen", func(context.Context) (int, error) { return 0, absent })
		return errors.New("the write failed")
	})
	err := replay(t.Context(), policy.QueuedCall{Protocol: policy.Func, Method: "db.write"})
	equal(t, "to be tried again", errors.Is(err, policy.ErrSetAside), true)
}

func TestACallWhoseWriteWasQueuedIsNotRetried(t *testing.T) {
	e := outbound(t, "idempotent: true, fallback: {queue: {}}", policy.WithSpool(new(lastQueued)))
	leaf := connect(t, unary, e, nil, always(500))
	middle := connect(t, unary, outbound(t, "idempotent: true"), engine(t, "{}"), func(s served) answer { return leaf.call(s) })
	equal(t, "don't retry", middle.call(t.Context()).noRetry, true)
	equal(t, "calls queued", onlyRoute(t, e).Fallbacks[policy.FallbackQueued], 1)
}
