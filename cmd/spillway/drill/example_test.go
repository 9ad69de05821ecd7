package drill_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

// A service with no limit refuses nothing in a burst, so this drill fails.
func Example() {
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer service.Close()

	plan, err := drill.Parse(fmt.Appendf(nil, `
calm: 500ms
load:
  pages: {url: %q, rate: 10/s}
drills:
  - name: a burst
    burst: pages
    for: 1s
    expect:
      load:
        pages: {retry_after: true}
`, service.URL), "")
	if err != nil {
		log.Fatal(err)
	}
	result, err := plan.Run(context.Background(), plan.Drills[0], nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%v %+v\n", result.Passed, result.Checks[1])
	// Output: false {Want:refused pages carry Retry-After Got:0 of 0 Passed:false}
}
