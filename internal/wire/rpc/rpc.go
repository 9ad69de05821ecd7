// Package rpc reads and writes as much of gRPC, gRPC-Web and Connect as it takes
// to protect them over net/http: which method is called, how long it may take,
// and how it ended. It needs neither gRPC nor protocol buffers.
package rpc

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
)

// Protocol is how a call is put on HTTP.
type Protocol uint8

// The protocols. None is plain HTTP.
const (
	None Protocol = iota
	GRPC
	Web
	WebText
	ConnectUnary
	ConnectStream
)

const (
	headerType           = "Content-Type"
	headerGRPCTimeout    = "Grpc-Timeout"
	headerConnectTimeout = "Connect-Timeout-Ms"
	headerConnectVersion = "Connect-Protocol-Version"
)

// Of returns the protocol that a request says it speaks.
func Of(r *http.Request) Protocol {
	switch r.Method {
	case http.MethodPost:
		p := OfContent(r.Header)
		if p == None && len(r.Header[headerConnectVersion]) > 0 {
			return ConnectUnary
		}
		return p
	case http.MethodGet:
		if strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Get("connect") == "v1" {
			return ConnectUnary
		}
	}
	return None
}

// OfContent returns the protocol that frames a request's or a response's body.
func OfContent(header http.Header) Protocol {
	const family = "application/"
	kind := first(header, headerType)
	if len(kind) <= len(family) || !strings.ContainsRune("gGcC", rune(kind[len(family)])) {
		return None // as most are
	}
	if end := strings.IndexAny(kind, "+; "); end >= 0 {
		kind = kind[:end]
	}
	switch strings.ToLower(kind) {
	case "application/grpc":
		return GRPC
	case "application/grpc-web":
		return Web
	case "application/grpc-web-text":
		return WebText
	case "application/connect":
		return ConnectStream
	}
	return None
}

// Method splits an escaped path into a prefix, and the "pkg.Service/Method" that it ends
// in. The method is "" if the path is too short to name one.
func Method(path string) (prefix, method string) {
	if plain, err := url.PathUnescape(path); err == nil {
		path = plain
	}
	last := strings.LastIndexByte(path, '/')
	service := strings.LastIndexByte(path[:max(last, 0)], '/')
	if service < 0 || service+1 == last || last+1 == len(path) {
		return path, ""
	}
	return path[:service], path[service+1:]
}

// Accepts reports whether a plain body of this type can answer a request. Of these
// protocols only unary Connect has such a body, in the request's own encoding.
func Accepts(r *http.Request, contentType string) bool {
	p, asked := Of(r), first(r.Header, headerType)
	if p != ConnectUnary {
		return p == None
	}
	if r.Method == http.MethodGet {
		asked = "application/" + r.URL.Query().Get("encoding")
	}
	asked, _, _ = strings.Cut(asked, ";")
	contentType, _, _ = strings.Cut(contentType, ";")
	return strings.EqualFold(asked, contentType)
}

const (
	// A Grpc-Timeout has at most eight digits, and a Connect-Timeout-Ms ten.
	maxGRPCTimeout, maxConnectTimeout = 99_999_999, 9_999_999_999
	unitLetters                       = "numSMH"
)

var units = [...]time.Duration{time.Nanosecond, time.Microsecond, time.Millisecond, time.Second, time.Minute, time.Hour}

// Timeout returns the shortest time that a request's gRPC and Connect headers
// allow. One that makes no sense is passed over.
func Timeout(header http.Header) (shortest time.Duration, found bool) {
	note := func(d time.Duration, ok bool) {
		if ok && (!found || d < shortest) {
			shortest, found = d, true
		}
	}
	for _, value := range header[headerGRPCTimeout] {
		digits := len(value) - 1
		if digits < 1 || digits > len("99999999") {
			continue
		}
		if unit := strings.IndexByte(unitLetters, value[digits]); unit >= 0 {
			note(classify.Count(value[:digits], units[unit]))
		}
	}
	for _, value := range header[headerConnectTimeout] {
		d, ok := classify.Count(value, time.Millisecond)
		note(d, ok && d > 0) // Connect has no zero.
	}
	return shortest, found
}

// Shorten has the protocol's own header allow no more than timeout.
func (p Protocol) Shorten(header http.Header, timeout time.Duration) {
	if p == None {
		return
	}
	if own, ok := Timeout(header); ok && own <= timeout {
		return
	}
	if p == ConnectUnary || p == ConnectStream {
		header[headerConnectTimeout] = []string{strconv.FormatInt(min(max(timeout.Milliseconds(), 1), maxConnectTimeout), 10)}
		return
	}
	unit := 0
	for timeout/units[unit] > maxGRPCTimeout {
		unit++
	}
	header[headerGRPCTimeout] = []string{strconv.FormatInt(int64(timeout/units[unit]), 10) + unitLetters[unit:unit+1]}
}

func first(header http.Header, canonicalName string) string {
	if values := header[canonicalName]; len(values) > 0 {
		return values[0]
	}
	return ""
}
