package httpmw

import (
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
)

// longest is the age at which RFC 9111 lets larger ones be capped.
const longest = 1 << 31 * time.Second

// cacheControl is what a Cache-Control header means to a shared cache that
// serves only when the origin cannot.
type cacheControl struct {
	noStore, private bool
	// shareable lets the answer to a request with Authorization be stored.
	shareable bool
	// revalidate forbids serving it stale.
	revalidate           bool
	maxAge, staleIfError time.Duration
	hasStaleIfError      bool
}

func parseCacheControl(header http.Header) (c cacheControl) {
	for directive := range members(header["Cache-Control"]) {
		name, value, _ := strings.Cut(directive, "=")
		seconds, ok := classify.Count(strings.Trim(value, `"`), time.Second)
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "no-store":
			c.noStore = true
		case "private":
			c.private = true
		case "public":
			c.shareable = true
		case "s-maxage", "must-revalidate":
			c.shareable, c.revalidate = true, true
		case "no-cache", "proxy-revalidate":
			c.revalidate = true
		case "max-age":
			c.maxAge = min(seconds, longest)
		case "stale-if-error":
			c.staleIfError, c.hasStaleIfError = min(seconds, longest), ok
		}
	}
	return c
}

// members yields the entries of a comma-separated header.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for member := range strings.SplitSeq(line, ",") {
				if !yield(strings.TrimSpace(member)) {
					return
				}
			}
		}
	}
}
