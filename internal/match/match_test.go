package match_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/spillway/spillway/internal/match"
)

func pick(r *rand.Rand, from ...string) string { return from[r.IntN(len(from))] }

func randomPattern(r *rand.Rand) string {
	text := pick(r, "", "GET ", "GET ", "HEAD ", "POST ") + pick(r, "", "", "", "a.test")
	for i := range r.IntN(4) {
		text += "/" + pick(r, "a", "b", "%61", "a%20b", "%2F", fmt.Sprintf("{w%d}", i))
	}
	return text + pick(r, "/a", "/b", "/{last}", "/", "/{$}", "/%2f", "/{rest...}")
}

func randomPath(r *rand.Rand) (path string) {
	for range r.IntN(4) {
		path += "/" + pick(r, "a", "a", "b", "c", "%61", "a%20b", "a%2Fb", "%2F", "%2f", "%252F", "%2e", "%2E%2E", ".", "..", "", "%00", "a;b", "é")
	}
	return path + pick(r, "/a", "/b", "/c", "/", "/%2F", "/%2f", "/..", "/%2E")
}

func registers(mux *http.ServeMux, pattern string) (ok bool) {
	defer func() { ok = recover() == nil }()
	mux.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) {})
	return
}

func TestAgreesWithServeMux(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matched, clashed := 0, 0
	for range 400 {
		var table match.Table
		var added []string
		mux := http.NewServeMux()
		for range 12 {
			pattern := randomPattern(r)
			err := table.AddHTTP(pattern, len(added))
			if registers(mux, pattern) != (err == nil) {
				t.Fatalf("adding %q to %q gave %v, unlike ServeMux", pattern, added, err)
			}
			if err == nil {
				added = append(added, pattern)
			} else {
				clashed++
			}
		}
		for range 200 {
			path := randomPath(r)
			u, _ := url.ParseRequestURI(path)
			path = u.EscapedPath()
			req := &http.Request{Method: pick(r, "GET", "HEAD", "POST", "PUT", "CONNECT"), Host: pick(r, "a.test", "a.test:80", "b.test"), URL: u}
			if req.Method == http.MethodConnect {
				req.Host = strings.TrimSuffix(req.Host, ":80") // ServeMux leaves its port on; a rule's host is on any port.
			}
			if _, pattern := mux.Handler(req); pattern == "" && strings.Contains(strings.ToUpper(path)+"/", "/%2F/") {
				continue // ServeMux runs no handler, and a rule may match for other routers' sake
			}
			recorder := httptest.NewRecorder()
			if req.Method == http.MethodConnect && strings.Contains(path, "//") {
				// ServeMux routes these, but loses count of their wildcards.
				_, req.Pattern = mux.Handler(req)
				if !slices.Contains(added, req.Pattern) || !strings.HasSuffix(path, "/") {
					continue
				}
			} else if mux.ServeHTTP(recorder, req); recorder.Code/100 == 3 {
				continue // it cleans the path or adds a slash; the request that follows is matched
			}
			got, text := table.HTTP(req.Method, req.Host, path, 0), ""
			if got != nil {
				text = added[got.Rule]
				matched++
			}
			if text != req.Pattern {
				t.Fatalf("%s %s%s in %q: got %q, want %q", req.Method, req.Host, path, added, text, req.Pattern)
			}
			for _, name := range []string{"w0", "w1", "w2", "last", "rest"} {
				if got != nil && !strings.Contains(path, "//") && got.Value(req.Method, path, name) != req.PathValue(name) {
					t.Fatalf("%s in %q: {%s} is %q, want %q", path, text, name, got.Value(req.Method, path, name), req.PathValue(name))
				}
			}
		}
	}
	if matched < 2000 || clashed < 200 {
		t.Errorf("only %d matches and %d clashes were compared", matched, clashed)
	}
}

// Two patterns clash exactly when they overlap and neither alone covers the other.
func TestOverlapsAgreesWithClashes(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 20_000 {
		p, _ := match.ParseHTTP(randomPattern(r))
		q, _ := match.ParseHTTP(randomPattern(r))
		var table match.Table
		clash := errors.Join(table.AddHTTP(p.Text, 0), table.AddHTTP(q.Text, 1)) != nil
		if p.Host == q.Host && clash != (p.Overlaps(q) && p.Covers(q) == q.Covers(p)) || p.Covers(q) && !p.Overlaps(q) {
			t.Fatalf("%q and %q: clash %v, overlaps %v", p.Text, q.Text, clash, p.Overlaps(q))
		}
	}
}

func sampleTable(t testing.TB) *match.Table {
	var table match.Table
	add := func(add func(string, int) error, patterns ...string) {
		for i, pattern := range patterns {
			if err := add(pattern, i); err != nil {
				t.Fatal(err)
			}
		}
	}
	add(table.AddHTTP, "/admin/", "GET /p/{id}", "API.test/x", "api.test:8443/x", "[::1]/x", "/x", "/café", "/.well-known/", "/orders/{$}")
	add(table.AddGRPC, "shop.Catalog/*", "/shop.Catalog/Get")
	add(table.AddFunc, "db.*", "db.read.*", "db.read.one")
	return &table
}

func textOf(p *match.Pattern) string {
	if p == nil {
		return ""
	}
	return p.Text
}

func TestHostsAndOddPaths(t *testing.T) {
	table := sampleTable(t)
	for _, c := range [][3]string{
		{"api.test", "/x", "API.test/x"},
		{"Api.Test.:80", "/x", "API.test/x"},
		{"api.test:8443", "/x", "api.test:8443/x"},
		{"[::1]:80", "/x", "[::1]/x"},
		{"[::1]", "/x", "[::1]/x"},
		{strings.Repeat("a", 1000), "/x", "/x"},
		{"", "//admin//users", "/admin/"},
		{"", "/p/../admin/./", "/admin/"},
		{"", "/%61dmin/x", "/admin/"},
		{"", "/admin/../x", "/x"},
		{"", "/caf%C3%A9", "/café"},
		{"", "/p/%2F", "GET /p/{id}"},
		{"", "/orders/%2F", "/orders/{$}"},
		{"", "/p/%zz", "GET /p/{id}"},
		{"", "/x%", ""},
		{"", "/p/", ""},
		{"", "", ""},
		{"", "*", ""},
	} {
		if got := textOf(table.HTTP("GET", c[0], c[1], 0)); got != c[2] {
			t.Errorf("%.20s %s: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
	if got := table.HTTP("", "", "//p/./a%2Fb", 0).Value("GET", "//p/./a%2Fb", "id"); got != "a/b" {
		t.Errorf("id is %q", got)
	}
}

func TestNames(t *testing.T) {
	table := sampleTable(t)
	for method, want := range map[string]string{
		"shop.Catalog/Get": "/shop.Catalog/Get", "shop.Catalog/List": "shop.Catalog/*", "shop.Catalogs/Get": "", "": "",
	} {
		if got := textOf(table.GRPC(method)); got != want {
			t.Errorf("%q: got %q, want %q", method, got, want)
		}
	}
	for name, want := range map[string]string{
		"db.read.one": "db.read.one", "db.read.two.x": "db.read.*", "db.read": "db.*", "db": "", "dbx.a": "", ".": "",
	} {
		if got := textOf(table.Func(name)); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
	if clash, ok := errors.AsType[*match.ClashError](table.AddGRPC("shop.Catalog/Get", 9)); !ok || !clash.Same || clash.Other.Rule != 1 {
		t.Errorf("a repeated method gave %v", clash)
	}
	if !match.Exempt("grpc.health.v1.Health/Watch") || match.Exempt("grpc.health.v1.Healthy/Check") {
		t.Error("only the health service itself is exempt")
	}
}

func TestBadPatterns(t *testing.T) {
	var table match.Table
	for _, pattern := range []string{
		"", "GET", "products", "get /a", "GET, POST /a", "GET /a GET /b", "https://a.test/", "/a?b=c", "*.a.test/", "/a/*",
		"/a/:id", "/a//b", "/a/../b", "/{a}/{a}", "/{a...}/b", "/{$}/a", "/a{b}", "/{}", "/{id:[0-9]+}", strings.Repeat("/a", 101),
	} {
		if table.AddHTTP(pattern, 0) == nil {
			t.Errorf("HTTP %q was accepted", pattern)
		}
	}
	for _, pattern := range []string{"", "*", "shop.Catalog", "shop.*/Get", "shop.Catalog/Get*", "shop.Catalog/"} {
		if table.AddGRPC(pattern, 0) == nil {
			t.Errorf("gRPC %q was accepted", pattern)
		}
	}
	for _, pattern := range []string{"", "*", ".*", "db*", "db.*.read", "a\nb"} {
		if table.AddFunc(pattern, 0) == nil {
			t.Errorf("func %q was accepted", pattern)
		}
	}
}

func TestLookupsDoNotAllocate(t *testing.T) {
	table := sampleTable(t)
	allocations := testing.AllocsPerRun(100, func() {
		table.HTTP("HEAD", "API.test:80", "/p/42", 0).Value("GET", "/p/42", "id")
		table.HTTP("GET", "", "/caf%C3%A9", 0)
		table.HTTP("GET", "", "/.well-known/a/", 0)
		table.GRPC("shop.Catalog/List")
		table.Func("db.read.two")
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzHTTP(f *testing.F) {
	f.Add("GET a.test/p/{id}/{rest...}", "a.test:80", "/p/%41/b/../c")
	f.Add("/{$}", "[::1]", "")
	f.Fuzz(func(t *testing.T, pattern, host, path string) {
		var table match.Table
		if table.AddHTTP(pattern, 0) != nil {
			return
		}
		if table.AddHTTP(pattern, 1) == nil {
			t.Fatal("it does not clash with itself")
		}
		if pattern == strings.Join(strings.Fields(pattern), " ") && !registers(http.NewServeMux(), pattern) {
			t.Fatal("ServeMux refuses it")
		}
		if p := table.HTTP("GET", host, path, 0); p != nil {
			p.Value("GET", path, "id")
		}
	})
}

func BenchmarkHTTP(b *testing.B) {
	for _, rules := range []int{10, 10_000} {
		b.Run(fmt.Sprint(rules), func(b *testing.B) {
			var table match.Table
			for i := range rules {
				if err := table.AddHTTP(fmt.Sprintf("GET /api/things%d/{id}", i), i); err != nil {
					b.Fatal(err)
				}
			}
			for b.Loop() {
				if table.HTTP("GET", "shop.test", "/api/things7/42", 0).Rule != 7 {
					b.Fatal("wrong rule")
				}
			}
		})
	}
}
