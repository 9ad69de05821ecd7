package model_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spillway/spillway/httpmw"
	"github.com/spillway/spillway/internal/testserver/memnet"
	"github.com/spillway/spillway/policy"
)

var httpKinds = []*kind{
	{name: "HTTP/1", protocol: overHTTP, transport: httpTransport{}, static: "static"},
	{name: "HTTP/1", protocol: overHTTP, transport: httpTransport{}, static: "static"},
	{name: "HTTP/2", protocol: overHTTP, transport: httpTransport{http2: true}, static: "static"},
	{name: "HTTP/2", protocol: overHTTP, transport: httpTransport{http2: true}, static: "static"},
}

var httpMethods = map[op]string{
	get: http.MethodGet, search: "QUERY", put: http.MethodPut, putIf: http.MethodPut,
	create: http.MethodPut, remove: http.MethodDelete, add: http.MethodPost,
}

// relayed are the headers of an answer that a gateway's handler passes on.
var relayed = []string{"Age", "Cache-Control", "Content-Length", "Content-Type", "Retry-After", "Set-Cookie", headerFallback}

var silent = log.New(io.Discard, "", 0)

type httpTransport struct{ http2 bool }

func (t httpTransport) protocols() *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(!t.http2)
	p.SetUnencryptedHTTP2(t.http2)
	return &p
}

type connKey struct{}

func (t httpTransport) listen(r *run, at *node, h http.Handler) {
	if at.engine != nil {
		h = httpmw.Middleware(at.engine)(h)
	}
	server := &http.Server{
		Handler: h, Protocols: t.protocols(), ErrorLog: silent,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	listener := r.network.Listen(at.addr)
	go func() { _ = server.Serve(listener) }()
	r.cleanup(func() {
		server.Close()
		r.network.Cut(at.addr)
	})
}

func (t httpTransport) serveStore(r *run, at *node) {
	serve := servingHTTP(r, at, r.store.at(at.addr))
	t.listen(r, at, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		defer r.store.enter()()
		serve(w, req)
	}))
}

func (t httpTransport) serveGateway(r *run, at, next *node) {
	if !r.reverseProxy {
		t.listen(r, at, servingHTTP(r, at, t.dial(r, at, next)))
		return
	}
	t.listen(r, at, &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(&url.URL{Scheme: "http", Host: next.addr})
			// The store ignores this key, but net/http would take it for leave to send a write twice.
			p.Out.Header.Del(policy.HeaderIdempotencyKey)
		},
		Transport:    t.roundTripper(r, at, false),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { answerError(at, w, err) },
		ErrorLog:     silent,
	})
}

func answerError(at *node, w http.ResponseWriter, err error) {
	if at.engine != nil {
		httpmw.Error(w, err)
		return
	}
	w.WriteHeader(http.StatusBadGateway)
}

func servingHTTP(r *run, at *node, serve handler) http.HandlerFunc {
	return func(w http.ResponseWriter, in *http.Request) {
		body, err := io.ReadAll(in.Body)
		if err != nil {
			answerError(at, w, err)
			return
		}
		req := requestFrom(in.Header.Get)
		req.endpoint, req.key, _ = strings.Cut(in.URL.Path[1:], "/")
		switch in.Method {
		case http.MethodGet:
			req.op = get
		case http.MethodDelete:
			req.op = remove
			req.id, _ = strconv.Atoi(strings.TrimPrefix(in.UserAgent(), "call/"))
		default:
			req.decode(body)
		}
		wire := &httpWire{ResponseWriter: w, conn: in.Context().Value(connKey{}).(*memnet.Conn)}
		if req.garbled { // A gateway must not mend it.
			_ = r.store.serve(in.Context(), req, wire)
			return
		}
		err = serve(in.Context(), req, wire)
		if err != nil && wire.begun {
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			answerError(at, w, err)
		}
	}
}

type httpWire struct {
	http.ResponseWriter
	conn  *memnet.Conn
	begun bool
}

func (w *httpWire) begin(status int, header http.Header) {
	w.begun = true
	maps.Copy(w.Header(), header)
	w.WriteHeader(status)
}

func (w *httpWire) write(part []byte) error {
	_, err := w.Write(part)
	return cmp.Or(err, http.NewResponseController(w.ResponseWriter).Flush())
}

func (w *httpWire) end(trailer string) {
	if trailer != "" {
		w.Header().Set(http.TrailerPrefix+trailerName, trailer)
	}
}

func (w *httpWire) cut() { w.conn.Cut() }

// below is the transport under Spillway's, which adds what the context says.
type below struct {
	http.RoundTripper
	worker bool
}

func (b below) RoundTrip(req *http.Request) (*http.Response, error) {
	added := headersBelow(req.Context(), b.worker)
	if added != nil {
		req = req.Clone(req.Context())
		maps.Copy(req.Header, added)
	}
	return b.RoundTripper.RoundTrip(req)
}

func (t httpTransport) roundTripper(r *run, from *node, worker bool) http.RoundTripper {
	base := &http.Transport{DialContext: r.network.DialContext, Protocols: t.protocols(), MaxIdleConnsPerHost: 100}
	var transport http.RoundTripper = base
	if worker || r.credential == addedBelow {
		transport = below{base, worker}
	}
	if from.engine == nil {
		return &roundRobin{RoundTripper: transport, replicas: r.replicas}
	}
	return httpmw.Transport(from.engine, transport)
}

func (t httpTransport) replayer(r *run, from, _ *node) policy.Replayer {
	return httpmw.Replayer(&http.Client{Transport: t.roundTripper(r, from, true)})
}

func (t httpTransport) dial(r *run, from, to *node) handler {
	client := &http.Client{Transport: t.roundTripper(r, from, false)}
	return func(ctx context.Context, req request, w responder) error {
		ctx, header := r.identify(ctx, req)
		out, err := http.NewRequestWithContext(ctx, httpMethods[req.op], "http://"+to.addr+"/"+req.endpoint+"/"+req.key, nil)
		if err != nil {
			return err
		}
		out.Header = header
		switch req.op {
		case putIf:
			header.Set("If-Match", strconv.Quote(strconv.Itoa(req.version)))
		case create:
			header.Set("If-None-Match", "*")
		case remove: // It has no body to hold its id, and a queue stores this header.
			header.Set("User-Agent", "call/"+strconv.Itoa(req.id))
		}
		if req.op.hasBody() {
			setBody(out, r.upload, req.encode())
		}
		resp, err := client.Do(out)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return relayResponse(resp, w)
	}
}

func relayResponse(resp *http.Response, w responder) error {
	header := http.Header{}
	for _, name := range relayed {
		value := resp.Header.Get(name)
		if value != "" {
			header.Set(name, value)
		}
	}
	w.begin(resp.StatusCode, header)
	part := make([]byte, 4096)
	for {
		n, err := resp.Body.Read(part)
		if n > 0 {
			err = cmp.Or(w.write(part[:n]), err)
		}
		if errors.Is(err, io.EOF) {
			w.end(resp.Trailer.Get(trailerName))
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func setBody(req *http.Request, upload upload, body []byte) {
	if upload == inMemory {
		req.ContentLength = int64(len(body))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
		return
	}
	reader := &slowReader{body: body}
	req.Body = reader
	if upload == rewound {
		req.GetBody = reader.rewind
	}
}

// slowReader gives a body in three parts, a millisecond apart.
type slowReader struct {
	mu   sync.Mutex
	body []byte
	read int
}

func (s *slowReader) Read(p []byte) (int, error) {
	time.Sleep(ms)
	s.mu.Lock()
	defer s.mu.Unlock()
	n := copy(p, s.body[s.read:min(s.read+len(s.body)/3+1, len(s.body))])
	s.read += n
	if s.read == len(s.body) {
		return n, io.EOF
	}
	return n, nil
}

func (*slowReader) Close() error { return nil }

func (s *slowReader) rewind() (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read = 0
	return s, nil
}
