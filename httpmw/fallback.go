package httpmw

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/rpc"
	"github.com/spillway/spillway/policy"
)

func (t *transport) Static(_ context.Context, out outgoing, rule string, static *policy.Static, cause error) (reply, bool, error) {
	if answer := t.defaults[rule]; answer != nil {
		resp, err := answer(out.Request, cause)
		if err != nil || resp == nil {
			return reply{}, false, nil
		}
		if resp.Header == nil {
			resp.Header = http.Header{}
		}
		if resp.Body == nil {
			resp.Body = http.NoBody
		}
		resp.Request = out.Request
		resp.Header.Set(policy.HeaderFallback, string(policy.FallbackStatic))
		return reply{Answer: resp}, true, nil
	}
	if static == nil {
		return reply{}, false, nil
	}
	if !accepts(out.Request, static) {
		return reply{}, false, errors.New("its body is not in the encoding that the gRPC or Connect client asked for")
	}
	resp := newResponse(out.Request, static.Status, http.Header{}, []byte(static.Body))
	markStatic(resp.Header, static)
	return reply{Answer: resp}, true, nil
}

func (*transport) Queued(_ context.Context, out outgoing) (policy.QueuedCall, error) {
	target := *out.URL
	target.User, target.Fragment = nil, ""
	call := policy.QueuedCall{Target: target.String(), Method: out.Method, Header: out.Header}
	if out.Host != "" && out.Host != target.Host {
		call.Header = out.Header.Clone()
		call.Header["Host"] = []string{out.Host}
	}
	var err error
	call.Body, err = out.body.Bytes()
	return call, err
}

// SpellKey quotes a key, since the header holds a quoted string.
func (*transport) SpellKey(key string) string { return strconv.Quote(key) }

func (*transport) Accepted(out outgoing) reply {
	if rpc.Of(out.Request) != rpc.None { // It has no answer that says so.
		return reply{Err: policy.ErrQueued}
	}
	header := http.Header{policy.HeaderFallback: {string(policy.FallbackQueued)}}
	return reply{Answer: newResponse(out.Request, http.StatusAccepted, header, nil)}
}

// Replayer replays queued HTTP calls with client, which should use a Transport
// and must add any credentials, since none are stored. It follows only the
// redirects that repeat the call, 307 and 308.
func Replayer(client *http.Client) policy.Replayer {
	follow := client.CheckRedirect
	client = new(*client)
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		status := next.Response.StatusCode
		if status != http.StatusTemporaryRedirect && status != http.StatusPermanentRedirect || len(via) >= 10 {
			return http.ErrUseLastResponse
		}
		if follow != nil {
			return follow(next, via)
		}
		return nil
	}
	return policy.NewReplayer(policy.HTTP, func(ctx context.Context, call policy.QueuedCall) (classify.Result, error) {
		req, err := http.NewRequestWithContext(ctx, call.Method, call.Target, bytes.NewReader(call.Body))
		if err != nil {
			return classify.Result{Class: classify.ClientError, Status: classify.NoStatus}, withoutURL(err)
		}
		for name, values := range call.Header {
			req.Header[http.CanonicalHeaderKey(name)] = values
		}
		req.Host = req.Header.Get("Host")
		req.Header.Set(policy.HeaderIdempotencyKey, call.Key)
		resp, err := client.Do(req)
		if err != nil {
			return classify.Error(err), withoutURL(err)
		}
		final, err := finalResult(resp)
		if resp.Header.Get(policy.HeaderFallback) == string(policy.FallbackStatic) {
			return classify.Result{Class: classify.Ignored, Status: classify.NoStatus}, errors.New("the dependency refused, with a default answer")
		}
		if resp.StatusCode >= http.StatusMultipleChoices && resp.StatusCode < http.StatusBadRequest {
			// It may be to a page for a call that is done, or to a login.
			return classify.Result{Class: classify.ClientError, Status: classify.Status(resp.StatusCode)}, nil
		}
		return final, err
	})
}

// withoutURL keeps a query string out of logs and dead letters.
func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}
