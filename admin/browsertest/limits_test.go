package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
	"github.com/spillway/spillway/redisx"
)

// get sends requests from a client through the engine's middleware.
func (s *service) get(times int, client, apiKey string) {
	handler := httpmw.Middleware(s.engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range times {
		request := httptest.NewRequest(http.MethodGet, "/search", nil)
		request.RemoteAddr = client + ":1"
		request.Header.Set("X-Api-Key", apiKey)
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}

// meters describes each limit of the first group: its tone, and its text.
func (b browser) meters() string {
	return eval[string](b, `[...document.querySelectorAll(".group .limit")].map((row) => row.querySelector(".meter").classList[1] + " " + row.innerText).join("\n")`)
}

func TestEachLimitIsNamedAndShowsWhatIsLeft(t *testing.T) {
	s := serve(t, `inbound: {rules: [{name: search, http: /search, limits: [{rate: 50/s, per: rule}, {rate: 900000/h, per: rule}, {rate: 800000/h, per: ip}]}]}`)
	s.until("the limit of 50/s to be marked", func() bool {
		s.get(100, "192.0.2.1", "")
		return strings.Contains(s.meters(), "critical 50/s per rule")
	})
	for row := range strings.SplitSeq(s.meters(), "\n") {
		if strings.Contains(row, "/h per") && (!strings.HasPrefix(row, "ok ") || !strings.Contains(row, "K left") || strings.Contains(row, "refus")) {
			t.Errorf("a limit with room shows as %q", row)
		}
	}
	s.await(".headline", "The limit is 50/s per rule, and 192.0.2.1 makes 100% of its calls")
	s.await(".group .limit", "left for the busiest key")
	s.until("the bucket to fill", func() bool { return strings.Contains(s.meters(), "ok 50/s per rule 50 of 50 left refused ") })
}

func TestTheHeaviestKeysAreListedAndSecretsAreNot(t *testing.T) {
	const text = `{%s inbound: {rules: [{http: /search, limits: [{rate: 10/24h, per: "header:X-Api-Key"}, {rate: 900/24h, per: ip}]}]}}`
	s := serve(t, fmt.Sprintf(text, ""))
	s.get(8, "192.0.2.1", "modest")
	s.get(32, "192.0.2.2", "abc")
	s.await("#keys .card", "#ba7816bf\t80%\t69%")
	s.await("#keys .card:nth-child(2)", "192.0.2.1")
	if got := s.text("body"); strings.Contains(got, "modest") {
		t.Errorf("a key is shown:\n%s", got)
	}
	s.apply(fmt.Sprintf(text, `show_keys: ["header:X-Api-Key"],`))
	s.get(1, "192.0.2.1", "<b>modest")
	s.await("#keys", "<b>modest")
}

func TestARenameChangesNothingButTheName(t *testing.T) {
	s := serve(t, `{service: shop, outbound: {rules: [{name: db, func: db.*, breaker: off}]}}`)
	s.call("db.get", 100, fail)
	s.await(".headline h3", "db is failing")
	s.await(".headline h3", "No calls lately")
	s.apply(`{service: store, outbound: {rules: [{name: database, func: db.*, breaker: off}]}}`)
	s.await(".group .head", "database")
	s.awaitRedraw()
	if got := s.largestText(); got != "No calls lately" || !strings.Contains(s.text(".group .legend"), "errors 0") {
		t.Errorf("the page says:\n%s", s.text("body"))
	}
}

func TestARuleThatMatchesNothingIsShown(t *testing.T) {
	s := serve(t, `outbound: {rules: [{name: rates, func: rate.Rates.*}]}`)
	s.call("rate.Rate.Get", 1, succeed)
	s.await("#findings", "The outbound rule rates has matched nothing")
	s.await("#findings", "rate.Rates.*, while calls to rate.Rate.Get fall to the default")
}

func TestTheStoresTileFollowsARealRedis(t *testing.T) {
	redis := testserver.StartRedis(t)
	s := serve(t, `{service: shop, outbound: {limits: [{rate: 1000/s, scope: cluster}]}}`, policy.WithStore(redisx.NewStore(redis.Client())))
	const tile = `[data-key="Cluster store"]`
	traffic := func() { s.call("db.get", 5, succeed) }
	s.awaitDuring(traffic, tile, "healthy\n1 instance")
	s.await(".group .limit", "1000/s for all calls across the cluster")
	redis.Stop()
	s.awaitDuring(traffic, tile, "away")
	s.awaitDuring(traffic, ".headline h3", "Cluster limits have lost their store")
	redis.Start()
	s.awaitDuring(traffic, tile, "healthy")
	s.awaitDuring(traffic, ".headline h3", "Nothing is failing")
}
