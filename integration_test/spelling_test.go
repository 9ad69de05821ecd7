package integration_test

import (
	"net/http"
	"testing"

	"github.com/spillway/spillway/httpmw"
)

func TestARuleLimitsEverySpellingThatServeMuxServes(t *testing.T) {
	for pattern, paths := range map[string][]string{
		"/orders/{$}":       {"/orders/", "/orders/%2F", "/orders/%2f", "/%6Frders/"},
		"/orders/{id}":      {"/orders/1", "/orders/a%2Fb", "/orders/%2E%2E", "/orders/%252F"},
		"/orders/{rest...}": {"/orders/", "/orders/%2F", "/orders/%2F/%2F", "/orders/%2E%2E/x"},
	} {
		runs, mux := 0, http.NewServeMux()
		mux.HandleFunc(pattern, func(http.ResponseWriter, *http.Request) { runs++ })
		h := httpmw.Middleware(engine(t, `inbound: {rules: {http: "`+pattern+`", limits: {rate: 1/h}}}`))(mux)
		for _, path := range paths {
			hit(mux, path, "")
		}
		equal(t, pattern+": runs with no limit", runs, len(paths))
		runs = 0
		for _, path := range paths {
			hit(h, path, "")
		}
		equal(t, pattern+": runs", runs, 1)
	}
}
