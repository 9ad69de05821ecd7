package classify

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"io/fs"
	"net"
	"reflect"
)

// Error classifies the error of a round trip or of a function. An error that
// it knows nothing about is a failure worth retrying. sql.ErrNoRows and
// fs.ErrNotExist are the caller's 404, and a gRPC status means what its code does.
// So do the errors of SQL drivers and of go-redis, each by the nearest gRPC code.
func Error(err error) Result {
	if err == nil {
		return Result{Status: NoStatus}
	}
	return failure(err)
}

func failure(err error) Result {
	if m, ok := errors.AsType[*marked](err); ok {
		return Result{Class: m.class, Status: NoStatus}
	}
	if code, ok := grpcCode(err); ok && (code == DeadlineExceeded || !errors.Is(err, context.DeadlineExceeded)) {
		var signals Signals
		if s, ok := errors.AsType[signalled](err); ok {
			signals = s.Signals()
		}
		return Answer(code, signals)
	}
	r := Result{Class: Failure, Status: NoStatus}
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.Canceled):
		r.Class = Cancelled
	case op != nil && (op.Op == "dial" || op.Op == "proxyconnect"):
		r.Retry, r.Unsent = true, true
	case errors.Is(err, context.DeadlineExceeded):
		r.Class = Timeout
	case errors.Is(err, sql.ErrNoRows), errors.Is(err, fs.ErrNotExist):
		r.Class = ClientError
	default:
		if known, ok := driverError(err); ok {
			return known
		}
		_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
		// crypto/tls names a peer's alert, such as "bad certificate", so.
		r.Retry = !badCertificate && (op == nil || op.Op != "remote error")
	}
	return r
}

// signalled is a status error that comes with what its peer said of retrying.
type signalled interface {
	error
	Signals() Signals
}

// grpcCode reads a status error by reflection, because naming its type would
// link gRPC and protobuf into programs that use neither.
func grpcCode(err error) (Status, bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			if code, ok := gravestCode(joined.Unwrap()); ok {
				return code, true
			}
		}
		value := reflect.ValueOf(err)
		if value.NumMethod() < 2 {
			continue
		}
		get := value.MethodByName("GRPCStatus")
		if !get.IsValid() || get.Type().NumIn() != 0 || get.Type().NumOut() != 1 {
			continue
		}
		if code := get.Call(nil)[0].MethodByName("Code"); code.IsValid() {
			return Status(code.Call(nil)[0].Uint()), true
		}
	}
	return NoStatus, false
}

// gravestCode keeps one part's NOT_FOUND from hiding another's failure.
func gravestCode(parts []error) (gravest Status, found bool) {
	for _, part := range parts {
		if code, ok := grpcCode(part); ok && (!found || Answer(code, Signals{}).Class == Failure) {
			gravest, found = code, true
		}
	}
	return gravest, found
}

// As makes err count as class, and never be retried. Use it for your own
// errors: As(ClientError, err) for "no such product". It returns nil for nil.
func As(class Class, err error) error {
	if err == nil {
		return nil
	}
	return &marked{err, class}
}

type marked struct {
	error
	class Class
}

func (m *marked) Unwrap() error { return m.error }
