package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway/spillway/httpmw"
)

func TestAStaleAnswerLastsAsLongAsHTTPAllows(t *testing.T) {
	const control = "Cache-Control"
	// The dependency's clock is years from ours.
	const date, inAMinute = "Mon, 01 Jan 2035 00:00:00 GMT", "Mon, 01 Jan 2035 00:01:00 GMT"
	for _, test := range []struct {
		request, response []string
		seconds           int
	}{
		{nil, nil, 3600},
		{nil, []string{"Age", "600, 7"}, 3000},
		{nil, []string{control, `max-age="10", stale-if-error="5"`}, 15},
		{nil, []string{control, `note="no-store, private", max-age=10, stale-if-error=5`}, 15},
		{nil, []string{"Date", date, "Expires", inAMinute, control, "stale-if-error=5"}, 65},
		{nil, []string{control, "max-age=1, must-revalidate"}, 0},
		{[]string{control, "stale-if-error=3"}, []string{control, "max-age=10"}, 13},
	} {
		synctest.Test(t, func(t *testing.T) {
			status := http.StatusOK
			c := &http.Client{Transport: httpmw.Transport(outbound(t, staleReads), roundTripper(func(r *http.Request) (*http.Response, error) {
				return canned(r, status, strings.NewReader("body"), test.response...), nil
			}))}
			get := func() int {
				return fetch(c, request(t.Context(), http.MethodGet, memoryURL, nil, test.request...)).status
			}
			get()
			status = http.StatusBadGateway
			if test.seconds > 0 {
				time.Sleep(time.Duration(test.seconds-1) * time.Second)
				equal(t, fmt.Sprint(test, " in its last second"), get(), http.StatusOK)
			}
			time.Sleep(2 * time.Second)
			equal(t, fmt.Sprint(test, " afterwards"), get(), http.StatusBadGateway)
		})
	}
}
