package integration_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

// tenants is a service whose limits go by X-Tenant, and the plans that it has sold.
type tenants struct {
	*policy.Engine
	handler http.Handler
	plans   sync.Map
}

func tenantLimits(t *testing.T, limits string) policy.Config {
	cfg, err := policy.Parse([]byte("inbound: {defaults: {shed: off}, limits: [" + limits + "]}"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func newTenants(t *testing.T, limits string) *tenants {
	s := new(tenants)
	var err error
	s.Engine, err = policy.New(tenantLimits(t, limits), policy.WithLogger(slog.New(slog.DiscardHandler)),
		policy.WithQuota("plans", func(ctx context.Context, tenant string) (policy.Tier, error) {
			switch plan, _ := s.plans.Load(tenant); plan := plan.(type) {
			case int:
				return policy.Tier{Rate: policy.Rate{Count: float64(plan), Per: 24 * time.Hour}}, nil
			case error:
				<-ctx.Done()
				return policy.Tier{}, plan
			}
			return policy.Tier{}, nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	s.handler = httpmw.Middleware(s.Engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return s
}

func (s *tenants) get(tenant string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	req.Header.Set("X-Tenant", tenant)
	s.handler.ServeHTTP(w, req)
	return w
}

// allowance spends all that a tenant has.
func (s *tenants) allowance(tenant string) (served int) {
	for served < 100 && s.get(tenant).Code == http.StatusOK {
		served++
	}
	return served
}

func TestAQuotaComesFromTheProgram(t *testing.T) {
	for _, algorithm := range []string{"token_bucket", "sliding_window", "fixed_window"} {
		synctest.Test(t, func(t *testing.T) {
			limit := `{rate: %d/d, algorithm: ` + algorithm + `, per: "header:X-Tenant", quota: plans, tier: "header:X-Tenant", tiers: {banned: {rate: 1/d}}}`
			s := newTenants(t, fmt.Sprintf(limit, 3))
			away := errors.New("the database is away")
			for tenant, plan := range map[string]any{"gold": 10, "tiny": 2, "banned": 10, "nonsense": -4, "unlucky": away, "saver": 8} {
				s.plans.Store(tenant, plan)
			}
			began := time.Now()
			for tenant, want := range map[string]int{"gold": 10, "tiny": 2, "banned": 1, "nonsense": 3, "unlucky": 3, "unknown": 3, "": 3} {
				equal(t, algorithm+" "+tenant, s.allowance(tenant), want)
			}
			equal(t, "the wait for a lookup that hangs", time.Since(began), 50*time.Millisecond)
			s.get("saver")

			// A change keeps what was spent; a reload, and a lookup that fails, keep the rate.
			s.plans.Store("gold", 14)
			s.plans.Store("saver", away)
			equal(t, "a reload", s.Apply(tenantLimits(t, fmt.Sprintf(limit, 4))), nil)
			time.Sleep(time.Minute)
			equal(t, algorithm+" before the change is known", s.get("gold").Code, http.StatusTooManyRequests)
			s.get("saver")
			time.Sleep(10 * time.Second)
			equal(t, algorithm+" after it", s.allowance("gold"), 4)
			equal(t, algorithm+" with the last known rate", s.allowance("saver"), 6)
		})
	}
}

func TestAQuotaNeedsItsFunctionAndAKey(t *testing.T) {
	_, err := policy.New(tenantLimits(t, "{rate: 1/s, per: ip, quota: plans}"))
	equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), `policy.WithQuota("plans", fn)`), true)
	_, err = policy.Parse([]byte("inbound: {limits: [{rate: 1/s, per: method, quota: plans}]}"))
	equal(t, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "limits[0].quota: needs a key"), true)
}

func TestAdmittedResponsesCanCarryRateLimitHeaders(t *testing.T) {
	for limits, want := range map[string]string{
		`{rate: 10/m}`:                `[] []`,
		`{rate: 10/m, headers: true}`: `["default";r=8;t=5] ["default";q=10;w=60]`,
		`{rate: 10/m, algorithm: sliding_window, headers: true}`:                                         `["default";r=8;t=59] ["default";q=10;w=60]`,
		`{rate: 10/m, headers: true}, {rate: 99/d, per: "header:X-Tenant", quota: plans, headers: true}`: `["default";r=2;t=21599] ["default";q=4;w=86400]`,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newTenants(t, limits)
			s.plans.Store("acme", 4)
			s.get("acme")
			time.Sleep(1500 * time.Millisecond)
			header := s.get("acme").Header()
			equal(t, limits, fmt.Sprint(header.Values("RateLimit"), header.Values("RateLimit-Policy")), want)
		})
	}
}
