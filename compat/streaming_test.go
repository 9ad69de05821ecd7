package compat

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/gin-gonic/gin"
	gorilla "github.com/gorilla/websocket"

	"github.com/spillway/spillway/httpmw"
)

// streamPolicy turns on everything that might cut, hold back or copy a stream.
const streamPolicy = `
inbound:
  defaults: {bulkhead: {max: 1}}
outbound:
  defaults: {attempt_timeout: 1s, collapse: true, fallback: {stale: 1m}}
`

// pastAttemptTimeout is a silence that a stream must outlive.
const pastAttemptTimeout = 1200 * time.Millisecond

func coderEcho(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	pipe := websocket.NetConn(r.Context(), conn, websocket.MessageText)
	defer pipe.Close()
	_, _ = io.Copy(pipe, pipe)
}

func gorillaEcho(w http.ResponseWriter, r *http.Request) {
	conn, err := new(gorilla.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, message, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, message) != nil {
			return
		}
	}
}

// TestWebSockets goes from a client through a gateway to a server, with Spillway
// at all four places.
func TestWebSockets(t *testing.T) {
	for name, echo := range map[string]http.HandlerFunc{"coder": coderEcho, "gorilla": gorillaEcho} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			backend := serve(t, httpmw.Middleware(newEngine(t, streamPolicy))(echo))
			front := serve(t, gateway(t, newEngine(t, streamPolicy), backend))
			conn, _, err := websocket.Dial(ctx, front.URL, &websocket.DialOptions{HTTPClient: protectedClient(newEngine(t, streamPolicy), front)})
			check(t, err)
			defer func() { _ = conn.CloseNow() }()
			for _, silence := range []time.Duration{0, pastAttemptTimeout} {
				time.Sleep(silence)
				check(t, conn.Write(ctx, websocket.MessageText, []byte("hello")))
				if _, got, err := conn.Read(ctx); string(got) != "hello" {
					t.Fatalf("after %s got %q, %v", silence, got, err)
				}
			}
			if got := get(t, backend.Client(), backend.URL); got.Header.Get("X-Reject-Reason") != "bulkhead_full" {
				t.Errorf("an open socket does not hold its place in the bulkhead: %s", got.Status)
			}
			check(t, conn.Close(websocket.StatusNormalClosure, ""))
		})
	}
}

// eventSources are handlers that send each event as it comes, until the client goes.
var eventSources = map[string]func(<-chan string) http.Handler{
	"ResponseController": func(events <-chan string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			controller := http.NewResponseController(w)
			for controller.SetWriteDeadline(time.Now().Add(time.Minute)) == nil && controller.Flush() == nil {
				select {
				case event := <-events:
					fmt.Fprintf(w, "data:%s\n\n", event)
				case <-r.Context().Done():
					return
				}
			}
		})
	},
	// Gin asserts that the writer is an http.Flusher and an http.CloseNotifier.
	"gin": func(events <-chan string) http.Handler {
		router := gin.New()
		router.GET("/", func(c *gin.Context) {
			c.Stream(func(io.Writer) bool {
				select {
				case event := <-events:
					c.SSEvent("", event)
					return true
				case <-c.Request.Context().Done():
					return false
				}
			})
		})
		return router
	},
}

func TestServerSentEvents(t *testing.T) {
	for name, source := range eventSources {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachProtocol(t, func(t *testing.T, start func(http.Handler) *httptest.Server) {
				events := make(chan string, 1)
				backend := start(httpmw.Middleware(newEngine(t, streamPolicy))(source(events)))
				front := start(gateway(t, newEngine(t, streamPolicy), backend))
				client := protectedClient(newEngine(t, streamPolicy), front)
				client.Timeout = 30 * time.Second

				events <- "first"
				request, err := http.NewRequest(http.MethodGet, front.URL, nil)
				check(t, err)
				request.Header.Set("Accept", "text/event-stream")
				response, err := client.Do(request)
				check(t, err)
				defer response.Body.Close()
				lines := bufio.NewScanner(response.Body)
				want := func(event string) {
					t.Helper()
					if !lines.Scan() || lines.Text() != "data:"+event || !lines.Scan() {
						t.Fatalf("%s: got %q, %v; want the event %q", response.Status, lines.Text(), lines.Err(), event)
					}
				}
				want("first")
				time.Sleep(pastAttemptTimeout)
				events <- "second"
				want("second")
			})
		})
	}
}
