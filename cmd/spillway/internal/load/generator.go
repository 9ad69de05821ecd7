// Package load sends open-loop traffic to one HTTP or gRPC endpoint: calls
// leave on schedule, however slowly they are answered.
package load

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	vegeta "github.com/tsenart/vegeta/v12/lib"
)

// The rates, in calls a second, that a Generator can be asked for.
const (
	MinRate = 1
	MaxRate = 100_000
)

const (
	maxVariants = 10_000
	maxInFlight = 10_000
)

// Target is an endpoint, and the call to make to it.
type Target struct {
	// URL is http(s)://host/path or grpc(s)://host:port/pkg.Service/Method.
	URL string
	// Method is the HTTP method. Default: GET, or POST if there is a body.
	Method string
	// Header holds HTTP headers or gRPC metadata.
	Header http.Header
	// Body is the HTTP body, or the gRPC request as JSON.
	Body string
	// Variants, if set, replaces {n} in URL and Body by 1 to Variants in turn.
	Variants int
	// Protoset is a file of descriptors, for a gRPC server without reflection.
	Protoset string
	// Timeout is how long an answer is waited for.
	Timeout time.Duration
}

// Endpoint is where a Target's calls go. It holds no credentials or query.
type Endpoint struct {
	GRPC bool
	// Host has the port, if one was given.
	Host string
	// Pattern matches the calls, as a policy's http or grpc key.
	Pattern string
}

// Endpoint checks t, and says where its calls go.
func (t Target) Endpoint() (Endpoint, error) {
	if t.Variants < 0 || t.Variants > maxVariants {
		return Endpoint{}, fmt.Errorf("variants must be from 0 to %d", maxVariants)
	}
	if t.Timeout <= 0 {
		return Endpoint{}, errors.New("the timeout must be above zero")
	}
	u, err := url.Parse(t.variant(t.URL, 1))
	if err != nil || u.Host == "" {
		return Endpoint{}, errNotATarget
	}
	switch u.Scheme {
	case "http", "https":
		if _, err := http.NewRequest(t.method(), "/", nil); err != nil {
			return Endpoint{}, fmt.Errorf("%q is not an HTTP method", t.Method)
		}
		path := "/" + strings.TrimPrefix(u.EscapedPath(), "/")
		if strings.HasSuffix(path, "/") {
			path += "{$}"
		}
		return Endpoint{Host: u.Host, Pattern: t.method() + " " + path}, nil
	case "grpc", "grpcs":
		name := strings.TrimPrefix(u.Path, "/")
		if service, method, _ := strings.Cut(name, "/"); service == "" || method == "" || strings.Contains(method, "/") {
			return Endpoint{}, errNotATarget
		}
		return Endpoint{GRPC: true, Host: u.Host, Pattern: name}, nil
	}
	return Endpoint{}, errNotATarget
}

var errNotATarget = errors.New("write the target as http(s)://host/path or grpc(s)://host:port/pkg.Service/Method")

func (t Target) method() string {
	switch {
	case t.Method != "":
		return strings.ToUpper(t.Method)
	case t.Body != "":
		return http.MethodPost
	}
	return http.MethodGet
}

func (t Target) variant(text string, n int) string {
	if t.Variants == 0 {
		return text
	}
	return strings.ReplaceAll(text, "{n}", strconv.Itoa(n))
}

// Generator holds the connections to one Target.
type Generator struct {
	calls     []vegeta.Target
	timeout   time.Duration
	transport http.RoundTripper
	close     func()
}

// Dial prepares the calls to t. Close the Generator after use.
func Dial(ctx context.Context, t Target) (*Generator, error) {
	endpoint, err := t.Endpoint()
	if err != nil {
		return nil, err
	}
	g := &Generator{timeout: t.Timeout}
	for n := 1; n <= max(t.Variants, 1); n++ {
		g.calls = append(g.calls, vegeta.Target{
			Method: t.method(), URL: t.variant(t.URL, n), Header: t.Header, Body: []byte(t.variant(t.Body, n)),
		})
	}
	if endpoint.GRPC {
		if err := g.dialGRPC(ctx, t, endpoint); err != nil {
			return nil, err
		}
		return g, nil
	}
	transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight, ForceAttemptHTTP2: true}
	g.transport, g.close = transport, transport.CloseIdleConnections
	return g, nil
}

// Close drops the connections. Stop every Flow first.
func (g *Generator) Close() { g.close() }
