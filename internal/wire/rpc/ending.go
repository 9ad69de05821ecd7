package rpc

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/spillway/spillway/classify"
)

// Framing returns the protocol whose status a response is judged by, or None.
func Framing(resp *http.Response) Protocol {
	if resp.StatusCode != http.StatusOK {
		return None
	}
	return OfContent(resp.Header)
}

// Ending watches a body for its status. The methods of nil are those of a plain body.
type Ending struct {
	scanner Scanner
	// status is atomic because Close may race a Read.
	status atomic.Pointer[Status]
}

// Watch returns nil for a response that has no status in or after its body.
func Watch(resp *http.Response) *Ending {
	if p := Framing(resp); p != None {
		return &Ending{scanner: Scanner{Protocol: p}}
	}
	return nil
}

// Saw takes what one Read of resp's body gave.
func (e *Ending) Saw(resp *http.Response, data []byte, err error) {
	if e == nil || e.status.Load() != nil {
		return
	}
	e.scanner.Scan(data)
	if errors.Is(err, io.EOF) {
		e.status.Store(new(e.scanner.Final(resp.Header, resp.Trailer)))
	} else if e.scanner.Ended() {
		e.status.Store(new(e.scanner.Final(nil, nil)))
	}
}

// Result is a success unless the body has said otherwise.
func (e *Ending) Result() classify.Result {
	if e != nil {
		if status := e.status.Load(); status != nil {
			return status.Result()
		}
	}
	return classify.Result{}
}

// Known reports whether the status has come.
func (e *Ending) Known() bool { return e.status.Load() != nil }
