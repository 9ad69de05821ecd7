package classify

import (
	"fmt"
	"strconv"
	"strings"
)

// Status is an HTTP status (100 to 599) or a gRPC code (0 to 16). The ranges
// do not overlap, so one list can hold both.
type Status int

// NoStatus marks a result that carries no status, such as a broken connection.
const NoStatus Status = -1

// The gRPC codes, numbered as in google.golang.org/grpc/codes.
const (
	OK Status = iota
	Canceled
	Unknown
	InvalidArgument
	DeadlineExceeded
	NotFound
	AlreadyExists
	PermissionDenied
	ResourceExhausted
	FailedPrecondition
	Aborted
	OutOfRange
	Unimplemented
	Internal
	Unavailable
	DataLoss
	Unauthenticated
)

var codeNames = [...]string{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
	"ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
	"ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS",
	"UNAUTHENTICATED",
}

// IsHTTP reports whether s is an HTTP status.
func (s Status) IsHTTP() bool { return s >= 100 && s <= 599 }

// IsGRPC reports whether s is a gRPC code.
func (s Status) IsGRPC() bool { return s >= OK && s <= Unauthenticated }

// String returns a gRPC code's name, or an HTTP status's number.
func (s Status) String() string {
	if s.IsGRPC() {
		return codeNames[s]
	}
	return strconv.Itoa(int(s))
}

// MarshalText writes s as String does.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads an HTTP status such as 404, or a gRPC code's name such
// as NOT_FOUND or NotFound.
func (s *Status) UnmarshalText(text []byte) error {
	word := strings.TrimSpace(string(text))
	if n, err := strconv.Atoi(word); err == nil && Status(n).IsHTTP() {
		*s = Status(n)
		return nil
	}
	squeeze := strings.NewReplacer("_", "", "CANCELED", "CANCELLED")
	for code, name := range codeNames {
		if squeeze.Replace(strings.ToUpper(word)) == squeeze.Replace(name) {
			*s = Status(code)
			return nil
		}
	}
	return fmt.Errorf("%q is not a status; write an HTTP status such as 404 or a gRPC code such as NOT_FOUND", word)
}
