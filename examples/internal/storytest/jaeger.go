package storytest

import (
	"encoding/json"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/examples/internal/story"
	"github.com/spillway/spillway/internal/testserver"
)

// Collector is a real Jaeger.
type Collector struct {
	// Endpoint takes OTLP over HTTP.
	Endpoint string
	query    string
}

// StartJaeger starts one for a test in a folder directly under examples.
func StartJaeger(t *testing.T) Collector {
	t.Helper()
	config, err := filepath.Abs("../../tools/jaeger/config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	otlp, query := testserver.FreeAddr(t), testserver.FreeAddr(t)
	testserver.Start(t, otlp, "jaeger", "--config", config,
		"--set", "receivers.otlp.protocols.http.endpoint="+otlp,
		"--set", "extensions.jaeger_query.http.endpoint="+query,
		"--set", "extensions.jaeger_query.grpc.endpoint="+testserver.FreeAddr(t))
	return Collector{"http://" + otlp, "http://" + query}
}

// Await waits until the reject and trip spans in a service's traces are as
// wanted. It counts, by name and direction, those that descend from a span named call.
func (c Collector) Await(t *testing.T, service, call string, wanted func(counts map[string]int) bool) {
	t.Helper()
	var got map[string]int
	for end := time.Now().Add(20 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		got = countInCalls(t, c.query+"/api/traces?limit=5000&service="+service, call)
		if wanted(got) {
			return
		}
	}
	t.Errorf("Jaeger has only %v in the traces of %q", got, call)
}

// Jaeger plays a demo against a real Jaeger, and checks that every reject and
// trip that it told of is there, inside the trace of its call.
func Jaeger(t *testing.T, demo story.Demo, service string) {
	t.Helper()
	jaeger := StartJaeger(t)
	told := play(t, demo, jaeger.Endpoint)
	want := map[string]int{"spillway.trip outbound": strings.Count(told, "breaker trips")}
	for _, match := range regexp.MustCompile(`(\d+) × (\w+) reject`).FindAllStringSubmatch(told, -1) {
		count, _ := strconv.Atoi(match[1])
		want["spillway.reject "+match[2]] += count
	}
	if len(want) != 3 || want["spillway.trip outbound"] == 0 {
		t.Fatalf("the story lacks a trip, or rejects on both ends:\n%s", told)
	}
	t.Log("the story told of", want)
	jaeger.Await(t, service, "view product", func(got map[string]int) bool { return maps.Equal(got, want) })
}

// span is one as Jaeger's query API gives it.
type span struct {
	SpanID, OperationName string
	References            []struct{ SpanID string }
	Tags                  []struct {
		Key   string
		Value any
	}
}

func (s span) tag(key string) string {
	for _, tag := range s.Tags {
		if text, ok := tag.Value.(string); ok && tag.Key == key {
			return text
		}
	}
	return ""
}

// countInCalls counts reject and trip spans by name and direction. It leaves out
// those that lack a reason or a rule, or do not descend from a call's span.
func countInCalls(t *testing.T, url, call string) map[string]int {
	t.Helper()
	defer http.DefaultClient.CloseIdleConnections()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var traces struct{ Data []struct{ Spans []span } }
	if err := json.NewDecoder(response.Body).Decode(&traces); err != nil {
		t.Fatal(err)
	}
	counts := map[string]int{}
	for _, trace := range traces.Data {
		for _, s := range trace.Spans {
			ours := s.OperationName == "spillway.reject" || s.OperationName == "spillway.trip"
			if ours && s.tag("spillway.reason") != "" && s.tag("spillway.rule") != "" && root(trace.Spans, s).OperationName == call {
				counts[s.OperationName+" "+s.tag("spillway.direction")]++
			}
		}
	}
	return counts
}

// root returns a span's furthest ancestor in its trace.
func root(trace []span, s span) span {
	for len(s.References) > 0 {
		parent := slices.IndexFunc(trace, func(other span) bool { return other.SpanID == s.References[0].SpanID })
		if parent < 0 {
			break
		}
		s = trace[parent]
	}
	return s
}
