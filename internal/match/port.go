package match

import (
	"net/url"
	"strings"
)

// Target returns a URL's host without its scheme's own port, and that port.
func Target(u *url.URL) (host string, impliedPort uint16) {
	if u.Scheme == "https" {
		return strings.TrimSuffix(u.Host, ":443"), 443
	}
	return strings.TrimSuffix(u.Host, ":80"), 80
}
