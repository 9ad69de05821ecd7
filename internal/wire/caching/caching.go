// Package caching applies RFC 9111 and RFC 5861 for a cache that many users share,
// and that answers only identical reads in flight, or when the origin cannot.
package caching

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/wire/headers"
)

// Never is the MaxAge of a response that may not be served stale.
const Never time.Duration = -1

// Terms say what a cache may do with a response.
type Terms struct {
	// Shared lets identical requests in flight have it. Otherwise nobody may.
	Shared bool
	// Age is how old it was when it came.
	Age time.Duration
	// MaxAge is the age past which it may not stand in for an error, or 0 for any.
	MaxAge time.Duration
	// Why is set if it is not kept for a reason that its reader may not expect.
	Why string
}

// Admits reports whether a request may have an answer that was given to another.
func Admits(request http.Header) bool {
	asked := parse(request)
	if len(request["Cache-Control"]) == 0 {
		asked = parseLines(request["Pragma"])
	}
	return len(request["Cookie"]) == 0 && !asked.noStore && !asked.noCache
}

// WhyCookie is the Why of an answer that sets a cookie.
const WhyCookie = "they set a cookie, and so are for one caller"

var cacheable = []int{
	http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent,
	http.StatusMultipleChoices, http.StatusMovedPermanently, http.StatusPermanentRedirect,
}

// Of returns the terms of a response that came at now, to a request that Admits.
func Of(request http.Header, status int, response http.Header, now time.Time) (t Terms) {
	if len(response["Set-Cookie"]) > 0 {
		return Terms{Why: WhyCookie}
	}
	said := parse(response)
	if status < http.StatusOK || said.noStore || said.private || said.noCache {
		return Terms{}
	}
	for name := range members(response["Vary"]) {
		if name == "*" || headers.Volatile(name) {
			return Terms{}
		}
	}
	t.Age = Age(response["Age"])
	fresh := lifetime(&said, response, now)
	// A response that must be checked once it is stale, and is so already, is as one with no-cache.
	t.Shared = !said.revalidate || !fresh.set || fresh.value > t.Age
	switch {
	case said.revalidate, !slices.Contains(cacheable, status):
		t.MaxAge = Never
	case len(request["Authorization"]) > 0 && !said.public:
		t.MaxAge, t.Why = Never, "the request has Authorization, and the response is not Cache-Control: public"
	default:
		t.MaxAge = maxAge(parse(request), said, fresh.value)
	}
	return t
}

// Age reads the lines of an Age header: its first member, or 0 if that is no number.
func Age(lines []string) time.Duration {
	for member := range members(lines) {
		return seconds(member)
	}
	return 0
}

// lifetime is how long a response is fresh, if it says.
func lifetime(said *directives, response http.Header, now time.Time) bound {
	if said.sharedMaxAge.set {
		return said.sharedMaxAge
	}
	if said.maxAge.set || len(response["Expires"]) == 0 {
		return said.maxAge
	}
	expires, err := http.ParseTime(response["Expires"][0])
	if err != nil { // such as 0, which means that it has expired
		return bound{set: true}
	}
	if date, err := http.ParseTime(response.Get("Date")); err == nil {
		now = date
	}
	return bound{min(max(expires.Sub(now), 0), longest), true}
}

// maxAge is the tightest of the bounds that both sides have set.
func maxAge(asked, said directives, fresh time.Duration) time.Duration {
	var most bound
	for _, stale := range [...]bound{said.staleIfError, asked.staleIfError, asked.maxStale} {
		if stale.set {
			most.lower(fresh + stale.value)
		}
	}
	if asked.minFresh.set && !asked.staleIfError.set {
		most.lower(fresh - asked.minFresh.value)
	}
	if asked.maxAge.set && !asked.staleIfError.set {
		most.lower(asked.maxAge.value)
		if !asked.maxStale.set {
			most.lower(fresh)
		}
	}
	if most.set && most.value <= 0 {
		return Never
	}
	return most.value
}

var forOneHop = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "Upgrade",
	"Proxy-Authenticate", "Proxy-Authentication-Info",
}

// Stored returns the headers that are kept with a response: not those that are
// about the connection that it came on.
func Stored(response http.Header) headers.Frozen {
	return headers.Freeze(response).Without(func(name string) bool {
		for listed := range members(response["Connection"]) {
			if strings.EqualFold(listed, name) {
				return true
			}
		}
		return slices.Contains(forOneHop, name)
	})
}
