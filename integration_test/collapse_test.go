package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestIdenticalReadsCollapseAndSurviveTheirLeader(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		proceed := make(chan struct{})
		l := connect(t, k, outbound(t, "reads: true, collapse: true"), nil, func(s served) answer {
			if s.n == 1 {
				return hang(s)
			}
			<-proceed
			return answer{status: 200, body: "shared"}
		})
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		calls.Go(func() { l.call(ctx) })
		eventually(t, "the leader is in flight", func() bool { return l.count() == 1 })
		for range 20 {
			calls.Go(func() { equal(t, "body", l.call(t.Context()).body, "shared") })
		}
		time.Sleep(100 * time.Millisecond)
		equal(t, "calls while the leader waits", l.count(), 1)
		cancel()
		eventually(t, "another leads", func() bool { return l.count() == 2 })
		time.Sleep(100 * time.Millisecond)
		close(proceed)
		if calls.Wait(); l.count() > 10 {
			t.Errorf("21 identical reads made %d calls", l.count())
		}
	})
}

func TestAReadAfterAWriteDoesNotShareAnOlderRead(t *testing.T) {
	var version atomic.Int64
	begun, proceed := make(chan struct{}, 2), make(chan struct{})
	c, url := httpServer(t, http2, outbound(t, "collapse: true"), nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			version.Add(1)
			return
		}
		read := version.Load()
		begun <- struct{}{}
		<-proceed
		fmt.Fprint(w, read)
	}))
	var older sync.WaitGroup
	older.Go(func() { fetch(c, request(t.Context(), http.MethodGet, url, nil)) })
	<-begun
	fetch(c, request(t.Context(), http.MethodPut, url, nil))
	time.AfterFunc(50*time.Millisecond, func() { close(proceed) })
	equal(t, "version", fetch(c, request(t.Context(), http.MethodGet, url, nil)).body, "1")
	older.Wait()
}

func TestErrorsAndAuthorizedAnswersAreSharedInFlight(t *testing.T) {
	each(t, oneShot, func(t *testing.T, k kind) {
		for _, status := range []int{200, 404, 503} {
			l := connect(t, k, outbound(t, "reads: true, collapse: true, retry: off"), nil, func(s served) answer {
				time.Sleep(300 * time.Millisecond)
				return answer{status: status, body: s.header("Authorization")}
			})
			var calls sync.WaitGroup
			for i := range 20 {
				calls.Go(func() {
					user := strconv.Itoa(i % 2)
					a := l.call(t.Context(), "Authorization", user)
					equal(t, "status", a.status, status)
					if a.err == nil {
						equal(t, "whose answer", a.body, user)
					}
				})
			}
			if calls.Wait(); l.count() > 8 {
				t.Errorf("20 reads by two users that got %d made %d calls", status, l.count())
			}
		}
	})
}

func TestReadsStopWaitingForAnswersThatCannotBeShared(t *testing.T) {
	var arrived atomic.Int64
	c, url := httpServer(t, http1, outbound(t, "collapse: true"), nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if arrived.Add(1) > 1 {
			eventually(t, "all five are in flight together", func() bool { return arrived.Load() == 6 })
		}
		w.Header().Set("Cache-Control", "private")
	}))
	fetch(c, request(t.Context(), http.MethodGet, url, nil))
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { equal(t, "status", fetch(c, request(t.Context(), http.MethodGet, url, nil)).status, 200) })
	}
	calls.Wait()
}

func TestAFollowerDoesNotGetWhatWasMeantForItsLeader(t *testing.T) {
	for name, test := range map[string]struct {
		rule             string
		deadline         time.Duration
		status           int
		leader, follower string
	}{
		"its deadline": {deadline: 5 * time.Second, status: 504},
		"its name":     {deadline: time.Minute, status: 403, leader: "bob", follower: "alice"},
		"its priority": {rule: ", propagate: true", deadline: time.Minute, status: 503, leader: "low", follower: "normal"},
	} {
		e := outbound(t, "collapse: true, retry: off"+test.rule)
		l := connect(t, http1, e, nil, func(s served) answer {
			if s.n > 1 {
				return answer{status: 200}
			}
			time.Sleep(200 * time.Millisecond)
			return answer{status: test.status}
		})
		front := connect(t, http1, nil, e, func(s served) answer { return l.call(s) })
		call := func(ctx context.Context, who string) answer {
			if test.rule != "" {
				return front.call(ctx, "X-Priority", who)
			}
			return l.call(ctx, "X-Caller", who)
		}
		var leader sync.WaitGroup
		leader.Go(func() { call(within(t, test.deadline), test.leader) })
		eventually(t, "the leader is in flight", func() bool { return l.count() == 1 })
		equal(t, name, call(t.Context(), test.follower).status, 200)
		leader.Wait()
	}
}

func TestCollapsedReadsShareAnAttemptTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := outbound(t, "collapse: true, attempt_timeout: 100ms, retry: off")
		start := time.Now()
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				_, _, err := policy.DoWith(within(t, 5*time.Second), e, "hung", func(ctx context.Context) (int, error) {
					<-ctx.Done()
					return 0, ctx.Err()
				}, policy.Options[int]{Key: "k"})
				equal(t, "error", err, context.DeadlineExceeded)
			})
		}
		all.Wait()
		equal(t, "the longest wait", time.Since(start), 100*time.Millisecond)
	})
}

func TestFollowersWaitForASlowBodyOnlyIfTimeIsShort(t *testing.T) {
	for timeout, sent := range map[string]int64{"600ms": 1, "1m": 5} {
		synctest.Test(t, func(t *testing.T) {
			var hits atomic.Int64
			c := &http.Client{Transport: httpmw.Transport(outbound(t, "collapse: true, timeout: "+timeout), trickle(&hits, 18))}
			var all sync.WaitGroup
			for range 5 {
				all.Go(func() {
					equal(t, "error", fetch(c, request(t.Context(), http.MethodGet, "http://127.0.0.1/", nil)).err, nil)
				})
			}
			all.Wait()
			equal(t, "calls sent with a timeout of "+timeout, hits.Load(), sent)
		})
	}
}

func TestFollowersGetTrailers(t *testing.T) {
	s := &service{unary: func(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
		time.Sleep(100 * time.Millisecond)
		_ = grpc.SetTrailer(ctx, metadata.Pairs("next-page", "2"))
		return new(pb.SimpleResponse), nil
	}}
	c := s.connect(t, outbound(t, "reads: true, collapse: true"), nil)
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			var md metadata.MD
			_, _ = c.UnaryCall(t.Context(), new(pb.SimpleRequest), grpc.Trailer(&md))
			equal(t, "trailers", len(md["next-page"]), 1)
		})
	}
	all.Wait()
}
