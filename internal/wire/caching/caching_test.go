package caching_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/wire/caching"
)

// header reads lines that are parted by a bar.
func header(text string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "CC:", "Cache-Control:"), "|") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	return h
}

func TestTerms(t *testing.T) {
	const (
		unshared, never = -2, -1
		date            = "Date: Mon, 01 Jan 2001 00:00:00 GMT|"
		inAMinute       = "Expires: Mon, 01 Jan 2001 00:01:00 GMT|"
	)
	now := time.Date(2001, 1, 1, 0, 0, 20, 0, time.UTC)
	for _, c := range []struct {
		request, response string
		want              int // seconds
	}{
		{"", "", 0},
		{"", "CC: max-age=5", 0},
		{"", "CC: public, max-age=60|Set-Cookie: id=1", unshared},
		{"", "CC: No-Cache", unshared},
		{"", `CC: no-cache="X-A, X-B", max-age=9`, unshared},
		{"", `CC: private="X-A"`, unshared},
		{"", "CC: max-age=9|CC: no-store", unshared},
		{"", `CC: ext="a, no-store`, unshared},
		{"", `CC: ext="a\", no-store, b"`, 0},
		{"", "CC: max-age=0, must-revalidate", unshared},
		{"", "CC: s-maxage=5|Age: 5", unshared},
		{"", "CC: must-revalidate|Expires: 0", unshared},
		{"", "Vary: Accept, *", unshared},
		{"", "Vary: X-Request-Id", unshared},
		{"", "CC: max-age=9, must-revalidate, stale-if-error=9", never},
		{"", "CC: s-maxage=9", never},
		{"Authorization: a", "", never},
		{"Authorization: a", `CC: ext="a, public, b"`, never},
		{"Authorization: a", "CC: public", 0},

		{"", `CC: max-age="10", stale-if-error="5"`, 15},
		{"", "CC: max-age=10, max-age=99, stale-if-error=5", 15},
		{"", "CC: max-age=soon, stale-if-error=5", 5},
		{"", "CC: stale-if-error=0", never},
		{"", "CC: max-age=99999999999999999999, stale-if-error=99999999999999999999", 1 << 32},
		{"", date + inAMinute + "CC: stale-if-error=5", 65},
		{"", inAMinute + "CC: stale-if-error=5", 45},
		{"", date + inAMinute + "CC: max-age=1, stale-if-error=5", 6},
		{"", "Expires: -1|CC: stale-if-error=5", 5},

		{"CC: stale-if-error=3", "CC: max-age=10", 13},
		{"CC: stale-if-error=3", "CC: max-age=10, stale-if-error=50", 13},
		{"CC: stale-if-error=50", "CC: max-age=10, stale-if-error=3", 13},
		{"CC: stale-if-error=0", "", never},
		{"CC: max-age=0", "CC: max-age=10", never},
		{"CC: max-age=0, stale-if-error=3", "CC: max-age=10", 13},
		{"CC: max-age=30", "CC: max-age=10", 10},
		{"CC: max-age=30, max-stale", "CC: max-age=10", 30},
		{"CC: max-stale=4", "CC: max-age=10", 14},
		{"CC: min-fresh=4", "CC: max-age=10", 6},
	} {
		terms := caching.Of(header(c.request), http.StatusOK, header(c.response), now)
		got := int(terms.MaxAge / time.Second)
		if !terms.Shared {
			got = unshared
		} else if terms.MaxAge == caching.Never {
			got = never
		}
		if got != c.want {
			t.Errorf("%q answered by %q: got %d, want %d", c.request, c.response, got, c.want)
		}
	}
}

func TestAgeIsItsFirstMember(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 0, "Age: 7": 7, "Age: 7, 9": 7, "Age: ,7|Age: 9": 7, "Age: -7": 0, "Age: old, 9": 0} {
		if got := caching.Age(header(text)["Age"]); got != want*time.Second {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestRequestsThatWantTheirOwnAnswer(t *testing.T) {
	for text, want := range map[string]bool{
		"": true, "Cookie: a=b": false, "CC: no-store": false, "CC: no-cache": false, "Pragma: no-cache": false, "Pragma: no-cache|CC: max-age=5": true,
	} {
		if got := caching.Admits(header(text)); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestHeadersOfOneHopAreNotStored(t *testing.T) {
	got := caching.Stored(header("Connection: close, x-hop|X-Hop: 1|Keep-Alive: timeout=5|Etag: a")).Thaw()
	if len(got) != 1 || got["Etag"] == nil {
		t.Errorf("stored %v", got)
	}
}
