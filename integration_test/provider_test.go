package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// quota decides on a call at a provider, and says how long to wait if it refuses.
type quota func(*http.Request) (wait time.Duration, ok bool)

func bucketOf(perSecond, burst int) quota {
	bucket := rate.NewLimiter(rate.Limit(perSecond), burst)
	return func(*http.Request) (time.Duration, bool) {
		return time.Second / time.Duration(perSecond), bucket.Allow()
	}
}

func windowOf(perSecond int, length time.Duration) quota {
	var end time.Time
	var used int
	return func(*http.Request) (time.Duration, bool) {
		if now := time.Now(); !now.Before(end) {
			end, used = now.Truncate(length).Add(length), 0
		}
		used++
		return time.Until(end), used <= perSecond*int(length/time.Second)
	}
}

// provider answers in 20 ms under a quota, and rounds its waits up to seconds.
type provider struct {
	mu              sync.Mutex
	quota           quota
	served, refused int
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(10 * time.Millisecond)
	defer time.Sleep(10 * time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	wait, ok := p.quota(r)
	if ok {
		p.served++
		return canned(r, 200, nil), nil
	}
	p.refused++
	return canned(r, 429, nil, "Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds())))), nil
}

// arrive makes calls at random times, and returns once all have ended.
func arrive(perSecond int, length time.Duration, call func(n int)) {
	random := rand.New(rand.NewPCG(1, uint64(perSecond)))
	var calls sync.WaitGroup
	for n, end := 0, time.Now().Add(length); time.Now().Before(end); n++ {
		calls.Go(func() { call(n) })
		time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / float64(perSecond)))
	}
	calls.Wait()
}

func fetchWithin(c *http.Client, timeout time.Duration, method, url string, headers ...string) answer {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return fetch(c, request(ctx, method, url, nil, headers...))
}

func TestAProviderOfferedTwiceItsQuotaServesItAndRefusesLittle(t *testing.T) {
	for name, test := range map[string]struct {
		perSecond int
		length    time.Duration
		quota     func() quota
	}{
		"a bucket":       {50, time.Minute, func() quota { return bucketOf(50, 50) }},
		"a small bucket": {50, time.Minute, func() quota { return bucketOf(50, 5) }},
		"a slow bucket":  {5, 5 * time.Minute, func() quota { return bucketOf(5, 5) }},
		"a second":       {50, time.Minute, func() quota { return windowOf(50, time.Second) }},
		"a minute":       {5, 10 * time.Minute, func() quota { return windowOf(5, time.Minute) }},
	} {
		for _, timeout := range []time.Duration{200 * time.Millisecond, 5 * time.Second} {
			t.Run(fmt.Sprint(name, "/", timeout), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := &provider{quota: test.quota()}
					c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), p)}
					arrive(2*test.perSecond, test.length, func(n int) {
						fetchWithin(c, timeout, http.MethodGet, fmt.Sprint("http://api.test/items/", n))
					})
					// With nothing held back, it refuses as many as it serves.
					allowed := test.perSecond * int(test.length/time.Second)
					t.Logf("of a quota of %d, it served %d and refused %d", allowed, p.served, p.refused)
					if p.served < allowed*95/100 || p.refused > allowed/10 {
						t.Fail()
					}
				})
			})
		}
	}
}

func TestAWaitHoldsBackOnlyTheCallsThatItCovers(t *testing.T) {
	type call struct{ path, header, value string }
	for name, calls := range map[string][2]call{
		"credential":       {{"/items/%d", "Authorization", "a"}, {"/items/%d", "Authorization", "b"}},
		"tenant's header":  {{"/items/%d", "X-Tenant", "a"}, {"/items/%d", "X-Tenant", "b"}},
		"tenant's path":    {{"/tenants/1/items/%d", "Accept", "*/*"}, {"/tenants/2/items/%d", "Accept", "*/*"}},
		"tenant's query":   {{"/items?id=%d&shop=a", "Accept", "*/*"}, {"/items?id=%d&shop=b", "Accept", "*/*"}},
		"another endpoint": {{"/search/%d", "Accept", "*/*"}, {"/items/%d", "Accept", "*/*"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &provider{quota: func(r *http.Request) (time.Duration, bool) {
					return time.Minute, r.Context().Value(healthy{}) != nil
				}}
				c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), p)}
				send := func(ctx context.Context, as call, n int) answer {
					return fetch(c, request(ctx, http.MethodGet, "http://api.test"+fmt.Sprintf(as.path, n), nil, as.header, as.value))
				}
				var last answer
				for n := range 200 {
					last = send(within(t, time.Second), calls[0], n)
				}
				rejection, _ := errors.AsType[*policy.Rejection](last.err)
				if p.refused > 20 || rejection == nil || rejection.Reason != policy.Throttled || rejection.RetryAfter < 55*time.Second {
					t.Errorf("%d of 200 were sent, and the last got %+v", p.refused, last)
				}
				equal(t, "the other's call", send(context.WithValue(within(t, time.Second), healthy{}, true), calls[1], 7).status, 200)

				began := time.Now()
				equal(t, "a call that can wait", send(context.WithValue(within(t, time.Hour), healthy{}, true), calls[0], 7).status, 200)
				equal(t, "its wait", time.Since(began).Round(10*time.Second), time.Minute)
			})
		})
	}
}

type healthy struct{}

// The tenant is in the context, where only a transport below us can see it.
func TestATenantThatCannotBeSeenLosesLittleToAnothersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &provider{quota: func(r *http.Request) (time.Duration, bool) { return time.Second, r.Context().Value(healthy{}) == true }}
		c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), p)}
		var lost, made atomic.Int64
		arrive(100, time.Minute, func(n int) {
			well := n*n%7 < 2
			a := fetch(c, request(context.WithValue(within(t, 3*time.Second), healthy{}, well), http.MethodPost, "http://api.test/items", nil))
			if well && made.Add(1) > 0 && a.status != http.StatusOK {
				lost.Add(1)
			}
		})
		if lost.Load() > made.Load()/50 {
			t.Errorf("it lost %d of %d", lost.Load(), made.Load())
		}
	})
}

func TestARaisedQuotaIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &provider{quota: bucketOf(50, 50)}
		c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), p)}
		var lost atomic.Int64
		began := time.Now()
		time.AfterFunc(10*time.Second, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.quota = bucketOf(1000, 1000)
		})
		arrive(100, 20*time.Second, func(int) {
			if late := time.Since(began) > 15*time.Second; fetchWithin(c, time.Second, http.MethodPost, "http://api.test/").status != 200 && late {
				lost.Add(1)
			}
		})
		equal(t, "calls lost after five seconds", lost.Load(), 0)
	})
}

func TestThoseToldToWaitComeBackSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, waits := time.Now(), make([]time.Duration, 30)
		var clients sync.WaitGroup
		for i := range waits {
			c := &http.Client{Transport: httpmw.Transport(engine(t, "{}"), roundTripper(func(r *http.Request) (*http.Response, error) {
				waits[i] = time.Since(began)
				return canned(r, map[bool]int{true: 429, false: 200}[waits[i] == 0], nil, "Retry-After", "2"), nil
			}))}
			clients.Go(func() { fetch(c, request(t.Context(), http.MethodGet, "http://api.test/", nil)) })
		}
		clients.Wait()
		if first, last := slices.Min(waits), slices.Max(waits); first < 2*time.Second || last-first < 200*time.Millisecond || last > 3*time.Second {
			t.Errorf("they came back between %v and %v", first, last)
		}
	})
}

func TestAFallbackAnswersARateLimit(t *testing.T) {
	for _, limited := range [][]string{{"429"}, {"403", "Retry-After", "60"}, {"403", "X-RateLimit-Remaining", "0"}} {
		synctest.Test(t, func(t *testing.T) {
			status := 200
			c := &http.Client{Transport: httpmw.Transport(outbound(t, "fallback: {stale: 1h}"), roundTripper(func(r *http.Request) (*http.Response, error) {
				return canned(r, status, strings.NewReader(strconv.Itoa(status)), limited[1:]...), nil
			}))}
			fetch(c, request(t.Context(), http.MethodGet, "http://api.test/", nil))
			status, _ = strconv.Atoi(limited[0])
			for range 2 {
				a := fetch(c, request(t.Context(), http.MethodGet, "http://api.test/", nil))
				equal(t, fmt.Sprint("the answer to ", limited), a.body+" "+a.fallback, "200 stale")
			}
		})
	}
}
