package classify_test

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/classify"
)

type meaning struct {
	class classify.Class
	retry bool
}

func TestStatuses(t *testing.T) {
	for want, statuses := range map[meaning][]classify.Status{
		{classify.Success, false}: {101, 200, 304, classify.OK},
		{classify.ClientError, false}: {
			400, 401, 404, 409, 499, classify.InvalidArgument, classify.NotFound, classify.AlreadyExists,
			classify.PermissionDenied, classify.Unauthenticated, classify.FailedPrecondition, classify.OutOfRange, classify.Aborted,
		},
		{classify.ClientError, true}: {408},
		{classify.Ignored, true}:     {429},
		{classify.Ignored, false}:    {501, 505, classify.Unimplemented, classify.ResourceExhausted},
		{classify.Failure, true}:     {502, 503, 504, classify.Unavailable},
		{classify.Failure, false}:    {500, 507, classify.Internal, classify.Unknown, classify.DataLoss},
		{classify.Timeout, false}:    {classify.DeadlineExceeded},
		{classify.Cancelled, false}:  {classify.Canceled},
	} {
		for _, s := range statuses {
			if r := classify.Answer(s, classify.Signals{}); (meaning{r.Class, r.Retry}) != want {
				t.Errorf("%v: %+v, want %+v", s, r, want)
			}
		}
	}
	if !classify.Answer(classify.ResourceExhausted, classify.Signals{HasWait: true}).Retry {
		t.Error("RESOURCE_EXHAUSTED with pushback is not retried")
	}
}

func TestErrors(t *testing.T) {
	for err, want := range map[error]meaning{
		errors.New("anything"):                              {classify.Failure, true},
		&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}: {classify.Failure, true},
		&tls.CertificateVerificationError{}:                 {classify.Failure, false},
		context.Canceled:                                    {classify.Cancelled, false},
		context.DeadlineExceeded:                            {classify.Timeout, false},
		sql.ErrNoRows:                                       {classify.ClientError, false},
		status.Error(codes.NotFound, ""):                    {classify.ClientError, false},
		status.Error(codes.Internal, ""):                    {classify.Failure, false},
		classify.As(classify.ClientError, errors.New("no")): {classify.ClientError, false},
	} {
		if r := classify.Error(fmt.Errorf("wrapped: %w", err)); (meaning{r.Class, r.Retry}) != want {
			t.Errorf("%T: %+v, want %+v", err, r, want)
		}
	}
}

var now = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func TestRetryAfter(t *testing.T) {
	later := now.Add(3 * time.Second)
	for value, want := range map[string]time.Duration{
		"3": 3 * time.Second, " 0 ": 0, "9223372037": math.MaxInt64, "99999999999999999999999": math.MaxInt64,
		later.Format(http.TimeFormat): 3 * time.Second, later.Format(time.ANSIC): 3 * time.Second,
		"Wednesday, 01-Jan-20 00:00:03 GMT": 3 * time.Second, "Sun, 06 Nov 1994 08:49:37 GMT": 0,
		"": -1, "-1": -1, "+1": -1, "1.5": 1500 * time.Millisecond, "soon": -1,
	} {
		if got, ok := classify.RetryAfter(value, now); ok != (want >= 0) || ok && got != want {
			t.Errorf("%q = %v, %v; want %v", value, got, ok, want)
		}
	}
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("120")
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT")
	f.Fuzz(func(t *testing.T, value string) {
		wait, _ := classify.RetryAfter(value, now)
		if n, err := strconv.ParseUint(value, 10, 64); wait < 0 || err == nil && wait < time.Duration(min(n, 1<<30))*time.Second && n < 1e9 {
			t.Errorf("%q = %v", value, wait)
		}
	})
}

func ExampleAs() {
	noSuchProduct := classify.As(classify.ClientError, errors.New("no such product"))
	fmt.Println(classify.Error(noSuchProduct).Class == classify.ClientError)
	// Output: true
}
