package rpc_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/internal/wire/rpc"
)

func TestProtocolsAndMethods(t *testing.T) {
	for kind, want := range map[string]rpc.Protocol{
		"application/grpc": rpc.GRPC, "Application/GRPC+proto": rpc.GRPC, "application/grpc-web+json": rpc.Web,
		"application/grpc-web-text; a=b": rpc.WebText, "application/connect+proto": rpc.ConnectStream,
		"application/json": rpc.None, "application/grpcx": rpc.None, "": rpc.None,
	} {
		r := httptest.NewRequest(http.MethodPost, "/a.B/C", nil)
		r.Header.Set("Content-Type", kind)
		if got := rpc.Of(r); got != want {
			t.Errorf("%q: got %v, want %v", kind, got, want)
		}
	}
	for query, want := range map[string]rpc.Protocol{"a=b&connect=v1": rpc.ConnectUnary, "reconnect=v1": rpc.None} {
		if got := rpc.Of(httptest.NewRequest(http.MethodGet, "/a.B/C?"+query, nil)); got != want {
			t.Errorf("%q: got %v, want %v", query, got, want)
		}
	}
	for path, want := range map[string]string{"/a.B/C": "a.B/C", "/api/a.B/C": "a.B/C", "/a.B%2F%43": "a.B/C", "/a.B/": "", "//C": "", "/C": "", "": ""} {
		if _, got := rpc.Method(path); got != want {
			t.Errorf("%q: got %q", path, got)
		}
	}
}

func TestATimeoutIsOnlyEverShortened(t *testing.T) {
	for _, p := range []rpc.Protocol{rpc.GRPC, rpc.ConnectUnary} {
		header := http.Header{}
		for _, d := range []time.Duration{math.MaxInt64, 99 * 24 * time.Hour, time.Hour + 1, 1500 * time.Millisecond, time.Millisecond} {
			p.Shorten(header, d)
			p.Shorten(header, math.MaxInt64)
			if got, ok := rpc.Timeout(header); !ok || got > d || d < math.MaxInt64 && got < d-d/1000 {
				t.Errorf("%v was written as %v", d, header)
			}
		}
	}
}

var limited = rpc.Status{Code: classify.ResourceExhausted, Reason: "rate_limited", Wait: 1500 * time.Millisecond, HasWait: true}

func TestDetailsAreThoseOfGRPC(t *testing.T) {
	theirs, _ := status.New(codes.ResourceExhausted, "no").WithDetails(
		&errdetails.ErrorInfo{Domain: "spillway", Reason: "RATE_LIMITED"}, &errdetails.RetryInfo{RetryDelay: durationpb.New(limited.Wait)})
	encoded, _ := proto.Marshal(theirs.Proto())

	w := httptest.NewRecorder()
	rpc.GRPC.Write(w, "application/grpc", rpc.Failure{Status: limited, Message: "no"})
	if got := w.Header().Get("Grpc-Status-Details-Bin"); got != base64.RawStdEncoding.EncodeToString(encoded) {
		t.Errorf("wrote %s", got)
	}
	got, _ := rpc.StatusIn(http.Header{"Grpc-Status": {"8"}, "Grpc-Status-Details-Bin": {base64.StdEncoding.EncodeToString(encoded)}}, "")
	if got != limited {
		t.Errorf("read %+v", got)
	}
}

func frame(flags byte, text string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(text))), text...)
}

func TestTheEndOfABodyIsFoundHoweverItIsSplit(t *testing.T) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, _ = zipper.Write([]byte("grpc-status: 14\r\n"))
	_ = zipper.Close()
	written := httptest.NewRecorder()
	rpc.ConnectStream.Write(written, "", rpc.Failure{Status: limited})
	messages, text := append(frame(0, ""), frame(0, string(frame(0x82, "grpc-status: 1")))...), base64.StdEncoding.AppendEncode
	down := rpc.Status{Code: classify.Unavailable}

	for name, c := range map[string]struct {
		protocol rpc.Protocol
		body     []byte
		want     rpc.Status
	}{
		"web":            {rpc.Web, slices.Concat(messages, frame(0x80, "a: b\r\nGRPC-Status:14\r\n")), down},
		"compressed":     {rpc.Web, slices.Concat(messages, frame(0x81, packed.String())), down},
		"text":           {rpc.WebText, text(text(nil, messages), frame(0x80, "grpc-status: 14")), down},
		"connect":        {rpc.ConnectStream, slices.Concat(messages, written.Body.Bytes()), limited},
		"connect, sound": {rpc.ConnectStream, slices.Concat(messages, frame(2, "{}")), rpc.Status{}},
	} {
		for size := 1; size <= len(c.body); size++ {
			s := rpc.Scanner{Protocol: c.protocol}
			for part := range slices.Chunk(c.body, size) {
				s.Scan(part)
			}
			if got, ok := s.Status(); !ok || got != c.want || s.Messages != 2 {
				t.Fatalf("%s in parts of %d: got %+v, %v after %d messages", name, size, got, ok, s.Messages)
			}
		}
	}
}

func FuzzAnyStatusIsAGRPCCodeAndNoWaitIsNegative(f *testing.F) {
	f.Add(frame(0x80, "grpc-status: 99\r\ngrpc-status-details-bin: GgA"))
	f.Add(frame(2, `{"error":{"code":"404","details":[{"type":"google.rpc.RetryInfo","value":"CgsI////////////AQ"}]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for p := rpc.GRPC; p <= rpc.ConnectStream; p++ {
			s := rpc.Scanner{Protocol: p}
			s.Scan(body)
			if got, _ := s.Status(); !got.Code.IsGRPC() || got.Wait < 0 {
				t.Errorf("got %+v", got)
			}
		}
	})
}
