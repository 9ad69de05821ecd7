package otelx_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/otelx/sampler"
)

// statuses answers each address with its status.
type statuses map[string]int

func (s statuses) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: s[req.URL.Host], Header: http.Header{}, Request: req}, nil
}

func TestEjectionsAndFailoversShowInAnUnsampledTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sampler.New(sdktrace.NeverSample()),
			`outbound: {rules: [{name: api, http: api.test/, replicas: ["a:1", "b:1", "c:1"], failover: "http://eu.test"}]}`)
		answers := statuses{"a:1": 500, "b:1": 200, "c:1": 200, "eu.test": 200}
		client := &http.Client{Transport: httpmw.Transport(r.engine, answers)}
		callFor := func(length time.Duration) {
			const gap = 20 * time.Millisecond
			for range length / gap {
				must(client.Post("http://api.test/", "", nil)).Body.Close()
				time.Sleep(gap)
			}
		}
		callFor(10 * time.Second)
		r.span("spillway.eject", "spillway.rule=api", "spillway.reason=outlier", "spillway.place=api.test", "spillway.replica=a:1")
		r.want(1, "spillway.ejections", "spillway.reason=outlier")
		r.want(1, "spillway.replicas", "spillway.place=api.test", "spillway.state=ejected")
		r.want(2, "spillway.replicas", "spillway.place=api.test", "spillway.state=serving")
		if _, series := r.metric("spillway.ejections", "spillway.replica=a:1"); series > 0 {
			t.Error("a replica's address is a label")
		}

		answers["a:1"] = 200
		callFor(time.Minute)
		r.span("spillway.restore", "spillway.replica=a:1")
		r.want(3, "spillway.replicas", "spillway.place=api.test", "spillway.state=serving")

		answers["a:1"], answers["b:1"], answers["c:1"] = 500, 500, 500
		callFor(5 * time.Second)
		r.span("spillway.eject", "spillway.reason=failover", "spillway.place=api.test")
		r.want(3, "spillway.replicas", "spillway.place=api.test", "spillway.state=ejected")
		r.want(1, "spillway.replicas", "spillway.place=eu.test", "spillway.state=serving")
	})
}
