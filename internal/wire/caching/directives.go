package caching

import (
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
)

// longest is the age at which RFC 9111 lets larger ones be capped.
const longest = 1 << 31 * time.Second

// directives are those of a request's or a response's Cache-Control.
type directives struct {
	noStore, noCache, private, public bool
	// revalidate forbids serving a response stale.
	revalidate bool

	maxAge, sharedMaxAge, staleIfError, maxStale, minFresh bound
}

// bound is a time that may not have been given.
type bound struct {
	value time.Duration
	set   bool
}

func (b *bound) lower(to time.Duration) {
	if !b.set || to < b.value {
		*b = bound{to, true}
	}
}

func parse(header http.Header) directives { return parseLines(header["Cache-Control"]) }

// parseLines takes the strictest reading: of a directive that is repeated, of a
// time that is no number, and of one that names the fields which it is about.
func parseLines(lines []string) (d directives) {
	for member := range members(lines) {
		name, argument, hasArgument := strings.Cut(member, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "no-store":
			d.noStore = true
		case "no-cache":
			d.noCache = true
		case "private":
			d.private = true
		case "public":
			d.public = true
		case "must-revalidate", "proxy-revalidate":
			d.revalidate = true
		case "s-maxage":
			d.revalidate = true
			d.sharedMaxAge.lower(seconds(argument))
		case "max-age":
			d.maxAge.lower(seconds(argument))
		case "stale-if-error":
			d.staleIfError.lower(seconds(argument))
		case "min-fresh":
			d.minFresh = bound{max(d.minFresh.value, seconds(argument)), true}
		case "max-stale":
			d.maxStale.lower(longest)
			if hasArgument {
				d.maxStale.lower(seconds(argument))
			}
		}
	}
	return d
}

// seconds reads a number that may be in quotes, and gives 0 for anything else.
func seconds(text string) time.Duration {
	d, _ := classify.Count(strings.Trim(text, "\" \t"), time.Second)
	return min(d, longest)
}

// members yields the entries of a list, which are parted by the commas outside
// quotes. A quote that is never closed hides nothing.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			start, closes := 0, true
			for i := 0; i <= len(line); i++ {
				switch {
				case i == len(line) || line[i] == ',':
					member := strings.TrimSpace(line[start:i])
					if member != "" && !yield(member) {
						return
					}
					start = i + 1
				case line[i] == '"' && closes:
					i, closes = closingQuote(line, i)
				}
			}
		}
	}
}

// closingQuote returns opening itself if there is none.
func closingQuote(line string, opening int) (at int, found bool) {
	for i := opening + 1; i < len(line); i++ {
		switch line[i] {
		case '\\':
			i++
		case '"':
			return i, true
		}
	}
	return opening, false
}
