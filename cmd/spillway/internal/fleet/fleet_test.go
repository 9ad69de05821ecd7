package fleet_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/cmd/spillway/internal/fleet"
)

// zone is a name's addresses.
type zone map[string][]string

func (z zone) LookupNetIP(_ context.Context, _, host string) (addrs []netip.Addr, _ error) {
	for _, addr := range z[host] {
		addrs = append(addrs, netip.MustParseAddr(addr))
	}
	if addrs == nil {
		return nil, &net.DNSError{Err: "no such host", Name: host}
	}
	return addrs, nil
}

func read(t *testing.T, options fleet.Options, urls ...string) string {
	reader, err := fleet.NewReader(urls, options)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	var lines []string
	for _, r := range reader.Read(t.Context(), nil) {
		if r.Err != nil {
			lines = append(lines, r.Name+": "+r.Err.Error())
		} else {
			lines = append(lines, r.Name+": "+r.Page.Service)
		}
	}
	return strings.Join(lines, "\n")
}

func TestEveryAddressOfANameIsRead(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"format": 1, "service": "%s %s %s %s"}`, r.Host, user, r.FormValue("token"), r.Header.Get("X-Key"))
	})
	first := httptest.NewServer(echo)
	defer first.Close()
	_, port, _ := net.SplitHostPort(first.Listener.Addr().String())
	listener, err := net.Listen("tcp", "127.0.0.2:"+port)
	if err != nil {
		t.Skipf("no second loopback address: %v", err)
	}
	second := &httptest.Server{Listener: listener, Config: &http.Server{Handler: echo}}
	second.Start()
	defer second.Close()

	options := fleet.Options{Header: http.Header{"X-Key": {"k"}}, Timeout: time.Minute, Resolver: zone{"shop.test": {"::1", "127.0.0.2", "127.0.0.1"}}}
	got := read(t, options, "http://ann:secret@shop.test:"+port+"/s/?token=t", "gone.test")
	want := fmt.Sprintf("127.0.0.1:%s/s: shop.test:%[1]s ann t k\n127.0.0.2:%[1]s/s: shop.test:%[1]s ann t k\ngone.test: no such host", port)
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestWhatIsNotAStatusPageIsNamed(t *testing.T) {
	login := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect left the instance") }))
	defer login.Close()
	for want, handler := range map[string]http.HandlerFunc{
		"timed out after 50ms":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"HTTP 302 Found":             func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, login.URL, http.StatusFound) },
		"not a Spillway status page": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status": "ok"}`) },
	} {
		server := httptest.NewServer(handler)
		options := fleet.Options{Timeout: time.Minute, Resolver: net.DefaultResolver}
		if strings.HasPrefix(want, "timed") {
			options.Timeout = 50 * time.Millisecond
		}
		if got := read(t, options, server.URL+"?token=secret"); got != server.Listener.Addr().String()+": "+want {
			t.Errorf("got %s, want %s", got, want)
		}
		server.Close()
	}
}

func TestOutliersAreSetAgainstTheirOwnService(t *testing.T) {
	var readings []fleet.Reading
	add := func(name, service string, rate float64, p99 time.Duration) {
		readings = append(readings, fleet.Reading{Name: name, Page: &fleet.Page{Service: service, Traffic: fleet.Traffic{PerSecond: rate, P99: p99}}})
	}
	const ms = time.Millisecond
	add("usual", "shop", 100, 10*ms)
	add("near", "shop", 250, 40*ms)
	add("hot", "shop", 400, 10*ms)
	add("idle", "shop", 0, 0)
	add("slow", "shop", 90, 200*ms)
	for i, rate := range []float64{0.1, 1, 4} {
		add(fmt.Sprint("quiet", i), "mail", rate, time.Second)
	}
	var got []string
	for _, row := range fleet.Summarize(readings, "").Rows {
		if row.Kind == fleet.Differs {
			got = append(got, fmt.Sprint(row.Instances, row.Title))
		}
	}
	want := "[hot]Over 3 times the median of 100 calls/s; [idle]Under 1/3 of the median of 100 calls/s; [slow]Over 3 times the median p99 of 10ms"
	if strings.Join(got, "; ") != want {
		t.Errorf("got %q", got)
	}
}
