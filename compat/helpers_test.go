package compat

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/goleak"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/policy"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	// GORM never stops the goroutine that expires its prepared statements.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// newEngine returns an engine that must have no call in flight when the test ends.
func newEngine(t *testing.T, text string, options ...policy.Option) *policy.Engine {
	t.Helper()
	cfg, err := policy.Parse([]byte(text))
	check(t, err)
	engine, err := policy.New(cfg, append(options, policy.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	t.Cleanup(func() {
		defer engine.Close()
		awaitInFlight(t, engine, 0)
	})
	return engine
}

func awaitInFlight(t *testing.T, engine *policy.Engine, want int) {
	t.Helper()
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		routes, got := engine.Status().Routes, 0
		for _, route := range routes {
			got += route.InFlight
		}
		if got == want {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("%d calls are in flight, want %d: %+v", got, want, routes)
		}
	}
}

// outcomes sums an engine's finished calls in one direction.
func outcomes(t *testing.T, engine *policy.Engine, direction policy.Direction) map[policy.Outcome]uint64 {
	t.Helper()
	awaitInFlight(t, engine, 0)
	sums := map[policy.Outcome]uint64{}
	for _, route := range engine.Status().Routes {
		for outcome, count := range route.Calls {
			if route.Direction == direction {
				sums[outcome] += count
			}
		}
	}
	return sums
}

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// eachProtocol runs a test over HTTP/1.1 and HTTP/2, giving it a way to start
// servers that speak the one in hand.
func eachProtocol(t *testing.T, test func(*testing.T, func(http.Handler) *httptest.Server)) {
	for _, name := range []string{"http1", "http2"} {
		t.Run(name, func(t *testing.T) {
			test(t, func(handler http.Handler) *httptest.Server {
				server := httptest.NewUnstartedServer(handler)
				server.EnableHTTP2 = name == "http2"
				server.StartTLS()
				t.Cleanup(server.Close)
				return server
			})
		})
	}
}

func protectedClient(engine *policy.Engine, server *httptest.Server) *http.Client {
	return &http.Client{Transport: httpmw.Transport(engine, server.Client().Transport)}
}

// answer is a response that has been read to its end.
type answer struct {
	*http.Response
	text string
}

func do(client *http.Client, request *http.Request) (answer, error) {
	response, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response, string(body)}, err
}

func get(t *testing.T, client *http.Client, url string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	got, err := do(client, request)
	check(t, err)
	return got
}

func (a answer) want(t *testing.T, status int, text string) {
	t.Helper()
	if a.StatusCode != status || a.text != text {
		t.Errorf("%s: got %s %q, want %d %q", a.Request.URL.Path, a.Status, a.text, status, text)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
