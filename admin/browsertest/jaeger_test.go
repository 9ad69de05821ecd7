package browsertest

import (
	"flag"
	"fmt"
	"image"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/spillway/spillway/internal/testserver"
)

var jaegerPicture = flag.String("jaeger", "", "save a picture of a trace in Jaeger to this `file`")

// startJaeger returns where spans go, and the address of a page that shows them.
// Jaeger built from its Go module has no web UI, and conda-forge's 1.31 has no
// OTLP, so the page comes from the one and its API from the other.
func startJaeger(t *testing.T) (otlp, page string) {
	otlp, api, ui := testserver.FreeAddr(t), testserver.FreeAddr(t), testserver.FreeAddr(t)
	testserver.Start(t, otlp, "jaeger", "--config", must(filepath.Abs("../../tools/jaeger/config.yaml")),
		"--set", "receivers.otlp.protocols.http.endpoint="+otlp,
		"--set", "extensions.jaeger_query.http.endpoint="+api,
		"--set", "extensions.jaeger_query.grpc.endpoint="+testserver.FreeAddr(t))

	t.Setenv("JAEGER_DISABLED", "true") // It would trace itself.
	flags := []string{"--query.http-server.host-port=" + ui}
	for _, unused := range []string{
		"admin.http.host-port", "collector.grpc-server.host-port", "collector.http-server.host-port",
		"http-server.host-port", "query.grpc-server.host-port", "processor.jaeger-binary.server-host-port",
		"processor.jaeger-compact.server-host-port", "processor.zipkin-compact.server-host-port",
	} {
		flags = append(flags, "--"+unused+"="+testserver.FreeAddr(t))
	}
	testserver.Start(t, ui, "jaeger-all-in-one", flags...)

	mux := http.NewServeMux()
	mux.Handle("/api/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: api}))
	mux.Handle("/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: ui}))
	front := httptest.NewServer(mux)
	t.Cleanup(front.Close)
	return "http://" + otlp, front.URL
}

func TestJaegersPageShowsARejectAndATrip(t *testing.T) {
	if *jaegerPicture == "" {
		t.Skip("needs -jaeger FILE, and jaeger-all-in-one")
	}
	otlp, page := startJaeger(t)
	demo := exec.CommandContext(t.Context(), "go", "-C", "../..", "run", "./examples/grpc-demo")
	demo.Env = append(os.Environ(), "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp)
	if output, err := demo.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	b := open(t, "about:blank", "Wrapper div has no height") // which Jaeger's own page logs
	var views []image.Image
	for _, operation := range []string{"spillway.reject", "spillway.trip"} {
		b.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(page+"/search?service=grpc-demo&operation="+operation))
		b.await(".ResultItem", "view product")
		b.click(".ResultItem a")
		b.await(".TraceTimelineViewer", operation)
		eval[bool](b, fmt.Sprintf(`[...document.querySelectorAll(".span-name")].find((name) => name.innerText.includes(%q)).click(), true`, operation))
		b.await(".detail-row", "Tags")
		b.click(".AccordianKeyValues--header")
		b.await(".detail-row table", "spillway.reason")
		views = append(views, decode(must(chromedp.Run(b.ctx, chromedp.CaptureScreenshot()))))
	}
	savePicture(t, *jaegerPicture, views...)
}
