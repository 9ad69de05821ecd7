package httpmw_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/spillway/spillway/httpmw"
)

type alwaysOK struct{}

func (alwaysOK) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, nil
}

func TestASchemesOwnPortNeedNotBeSpelled(t *testing.T) {
	engine := newEngine(`outbound: {rules: [{name: tls, http: "a.test:443/"}, {name: plain, http: "a.test:80/"}, {name: any, http: a.test/}]}`)
	defer engine.Close()
	client := &http.Client{Transport: httpmw.Transport(engine, alwaysOK{})}
	for _, url := range []string{"https://a.test", "https://a.test:443", "http://a.test", "http://a.test:80", "https://a.test:8443", "https://b.test", "https://b.test:443"} {
		resp, err := client.Get(url)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	}
	var got []string
	for _, r := range engine.Status().Routes {
		got = append(got, r.Rule+" "+r.Target)
	}
	slices.Sort(got)
	if want := []string{"any a.test:8443", "default b.test", "plain a.test", "tls a.test"}; !slices.Equal(got, want) {
		t.Errorf("got the routes %q, want %q", got, want)
	}
}
