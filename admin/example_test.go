package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/policy"
)

func ExampleHandler() {
	engine, err := policy.New(policy.Config{Service: "storefront"})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	// Serve this on a listener that only operators can reach.
	private := http.NewServeMux()
	private.Handle("/debug/spillway", admin.Handler(engine))

	for _, address := range []string{"/debug/spillway", "/debug/spillway?format=json"} {
		response := httptest.NewRecorder()
		private.ServeHTTP(response, httptest.NewRequest(http.MethodGet, address, nil))
		fmt.Println(response.Header().Get("Content-Type"))
	}
	// Output:
	// text/html; charset=utf-8
	// application/json
}
