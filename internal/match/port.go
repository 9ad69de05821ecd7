package match

import (
	"net/url"
	"strings"
)

// Target returns a URL's host in lower case and without its scheme's own port, and that port.
func Target(u *url.URL) (host string, impliedPort uint16) {
	host = strings.ToLower(u.Host)
	if u.Scheme == "https" {
		return strings.TrimSuffix(host, ":443"), 443
	}
	return strings.TrimSuffix(host, ":80"), 80
}
