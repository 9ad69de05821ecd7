package rpc

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
)

const (
	headerStatus   = "Grpc-Status"
	headerMessage  = "Grpc-Message"
	headerDetails  = "Grpc-Status-Details-Bin"
	headerPushback = "Grpc-Retry-Pushback-Ms"
)

// HeaderDownstream marks a failure that came of a refusal further down the chain.
const HeaderDownstream = "X-Rejected-Downstream"

// Status is how a call ended, and what its server said about trying again.
type Status struct {
	Code classify.Status
	classify.Signals
}

// StatusIn reads the status from trailers, or from the headers of a response
// that has no message. prefix is before each name.
func StatusIn(fields http.Header, prefix string) (s Status, found bool) {
	code := fields[prefix+headerStatus]
	if len(code) == 0 {
		return Status{}, false
	}
	n, err := strconv.Atoi(strings.TrimSpace(code[0]))
	s.Code = classify.Status(n)
	if err != nil || !s.Code.IsGRPC() {
		s.Code = classify.Unknown
	}
	if s.Code == classify.OK {
		return s, true
	}
	for _, d := range detailsOf(decodeBase64(first(fields, prefix+headerDetails))) {
		d.read(&s.Signals)
	}
	s.Downstream = len(fields[prefix+HeaderDownstream]) > 0
	if values := fields[prefix+headerPushback]; len(values) > 0 {
		wait, ok := classify.Count(values[0], time.Millisecond)
		s.Wait, s.HasWait = max(s.Wait, wait), true
		s.Stop = !ok || len(values) > 1
	}
	return s, true
}

// Result classifies s.
func (s Status) Result() classify.Result { return classify.Answer(s.Code, s.Signals) }

// ForbidRetry tells a gRPC client not to try again, unless fields already say when
// to. prefix is before the name.
func ForbidRetry(fields http.Header, prefix string) {
	for name := range fields {
		if strings.EqualFold(strings.TrimPrefix(name, http.TrailerPrefix), headerPushback) {
			return
		}
	}
	fields[prefix+headerPushback] = []string{"-1"}
}

// connectError is the JSON of an error in Connect.
type connectError struct {
	Code    string          `json:"code"`
	Message string          `json:"message,omitempty"`
	Details []connectDetail `json:"details,omitempty"`
}

type connectDetail struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

// connectEnd is the last message of a Connect stream.
type connectEnd struct {
	Error *connectError `json:"error"`
}

// ConnectStatus reads the body of a unary Connect error.
func ConnectStatus(body []byte) (Status, bool) {
	var e connectError
	if json.Unmarshal(body, &e) != nil {
		return Status{}, false
	}
	return e.status()
}

func (e *connectError) status() (s Status, known bool) {
	if s.Code.UnmarshalText([]byte(e.Code)) != nil || !s.Code.IsGRPC() || s.Code == classify.OK {
		return Status{Code: classify.Unknown}, false
	}
	for _, d := range e.Details {
		detail{d.Type, decodeBase64(d.Value)}.read(&s.Signals)
	}
	return s, true
}

// decodeBase64 takes text with or without padding, and returns what it can read.
func decodeBase64(text string) []byte {
	data, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	return data
}

// Failure is an error to answer a call with.
type Failure struct {
	Status
	// HTTPStatus, if set, replaces the one that Connect gives the code in a unary call.
	HTTPStatus int
	// Message is printable ASCII, without a percent sign.
	Message string
}

// connectStatuses are the HTTP statuses of unary Connect errors. Any other is 500.
var connectStatuses = map[classify.Status]int{
	classify.Canceled: 499, classify.DeadlineExceeded: http.StatusGatewayTimeout,
	classify.InvalidArgument: http.StatusBadRequest, classify.FailedPrecondition: http.StatusBadRequest,
	classify.OutOfRange: http.StatusBadRequest, classify.NotFound: http.StatusNotFound,
	classify.AlreadyExists: http.StatusConflict, classify.Aborted: http.StatusConflict,
	classify.PermissionDenied: http.StatusForbidden, classify.Unauthenticated: http.StatusUnauthorized,
	classify.ResourceExhausted: http.StatusTooManyRequests, classify.Unimplemented: http.StatusNotImplemented,
	classify.Unavailable: http.StatusServiceUnavailable,
}

// Write answers a request of this protocol and Content-Type with f, and no message.
func (p Protocol) Write(w http.ResponseWriter, contentType string, f Failure) {
	header, details := w.Header(), detailsFor(f.Signals)
	if p != ConnectUnary && p != ConnectStream {
		header.Set(headerType, contentType)
		header.Set(headerStatus, strconv.Itoa(int(f.Code)))
		header.Set(headerMessage, f.Message)
		delete(header, headerDetails)
		delete(header, headerPushback)
		if len(details) > 0 {
			header.Set(headerDetails, base64.RawStdEncoding.EncodeToString(encodeStatus(f.Code, f.Message, details)))
		}
		// A stock client reads this, and not the details.
		if f.Stop {
			ForbidRetry(header, "")
		} else if f.HasWait {
			header.Set(headerPushback, strconv.FormatInt(int64((f.Wait-1)/time.Millisecond)+1, 10))
		}
		w.WriteHeader(http.StatusOK)
		return
	}

	e := &connectError{Code: strings.ToLower(f.Code.String()), Message: f.Message}
	if f.Code == classify.Canceled {
		e.Code = "canceled" // gRPC spells it with two Ls.
	}
	for _, d := range details {
		e.Details = append(e.Details, connectDetail{d.name, base64.RawStdEncoding.EncodeToString(d.value)})
	}
	// Strings always have a JSON form, and the client may be gone.
	if p == ConnectUnary {
		header.Set(headerType, "application/json")
		w.WriteHeader(cmp.Or(f.HTTPStatus, connectStatuses[f.Code], http.StatusInternalServerError))
		_ = json.NewEncoder(w).Encode(e)
		return
	}
	end, _ := json.Marshal(connectEnd{e})
	header.Set(headerType, contentType)
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{flagConnectEnd}, uint32(len(end))), end...))
}
