package httpmw

import (
	"context"
	"net/http"
	"net/url"
)

type routeKey struct{}

// namedRoute holds the URL, which ties the name to one request should its context
// be reused.
type namedRoute struct {
	name string
	url  url.URL
}

// Route returns a copy of req whose endpoint is called name, such as
// "/users/{id}". Requests to one host with the same method and name share a
// breaker, and the name is shown in spans, metrics, logs and the status page, so
// it must hold no id or secret. It does not change which rule applies, nor the
// scope of a limit.
//
// With no name, a host's endpoints are learned from its paths, and not shown.
func Route(req *http.Request, name string) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), routeKey{}, &namedRoute{name, *req.URL}))
}

func routeOf(req *http.Request) string {
	if named, ok := req.Context().Value(routeKey{}).(*namedRoute); ok && named.url == *req.URL {
		return named.name
	}
	return ""
}
