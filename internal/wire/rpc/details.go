package rpc

import (
	"encoding/binary"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/spillway/spillway/classify"
)

// ErrorDomain marks an ErrorInfo as one of our rejections.
const ErrorDomain = "spillway"

const (
	typePrefix = "type.googleapis.com/"
	errorInfo  = "google.rpc.ErrorInfo"
	retryInfo  = "google.rpc.RetryInfo"
)

// The numbers of the fields that are used, by message.
const (
	statusCode, statusMessage, statusDetails = 1, 2, 3
	anyType, anyValue                        = 1, 2
	infoReason, infoDomain                   = 1, 2
	retryDelay                               = 1
	durationSeconds, durationNanos           = 1, 2
)

// The wire types of protocol buffers that those fields have.
const wireNumber, wireBytes, wireTypeBits = 0, 2, 3

// detail is an encoded message, and the full name of its type.
type detail struct {
	name  string
	value []byte
}

func detailsFor(s classify.Signals) (details []detail) {
	if s.Reason != "" {
		info := appendBytes(nil, infoReason, []byte(strings.ToUpper(s.Reason)))
		details = append(details, detail{errorInfo, appendBytes(info, infoDomain, []byte(ErrorDomain))})
	}
	if s.HasWait {
		delay := appendNumber(appendNumber(nil, durationSeconds, uint64(s.Wait/time.Second)), durationNanos, uint64(s.Wait%time.Second))
		details = append(details, detail{retryInfo, appendBytes(nil, retryDelay, delay)})
	}
	return details
}

func (d detail) read(into *classify.Signals) {
	switch d.name {
	case errorInfo:
		if string(find(d.value, infoDomain).bytes) == ErrorDomain {
			into.Reason = strings.ToLower(string(find(d.value, infoReason).bytes))
		}
	case retryInfo:
		const mostSeconds = math.MaxInt64/int64(time.Second) - 1
		delay := find(d.value, retryDelay).bytes
		seconds := min(max(int64(find(delay, durationSeconds).number), 0), mostSeconds)
		nanos := min(max(int64(find(delay, durationNanos).number), 0), int64(time.Second))
		into.Wait, into.HasWait = time.Duration(seconds)*time.Second+time.Duration(nanos), true
	}
}

// encodeStatus returns a google.rpc.Status.
func encodeStatus(code classify.Status, message string, details []detail) []byte {
	status := appendBytes(appendNumber(nil, statusCode, uint64(code)), statusMessage, []byte(message))
	for _, d := range details {
		status = appendBytes(status, statusDetails, appendBytes(appendBytes(nil, anyType, []byte(typePrefix+d.name)), anyValue, d.value))
	}
	return status
}

func detailsOf(status []byte) (details []detail) {
	for number, f := range fields(status) {
		if number == statusDetails {
			url := string(find(f.bytes, anyType).bytes)
			details = append(details, detail{url[strings.LastIndexByte(url, '/')+1:], find(f.bytes, anyValue).bytes})
		}
	}
	return details
}

func appendNumber(message []byte, field, value uint64) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(message, field<<wireTypeBits|wireNumber), value)
}

func appendBytes(message []byte, field uint64, value []byte) []byte {
	return append(binary.AppendUvarint(binary.AppendUvarint(message, field<<wireTypeBits|wireBytes), uint64(len(value))), value...)
}

type field struct {
	number uint64
	bytes  []byte
}

// fields yields a message's fields by number, and stops at one that it cannot read.
func fields(message []byte) iter.Seq2[uint64, field] {
	return func(yield func(uint64, field) bool) {
		for rest := message; len(rest) > 0; {
			tag, n := binary.Uvarint(rest)
			if n <= 0 {
				return
			}
			value, m := binary.Uvarint(rest[n:])
			if m <= 0 {
				return
			}
			rest = rest[n+m:]
			var f field
			switch wire := tag & (1<<wireTypeBits - 1); {
			case wire == wireNumber:
				f.number = value
			case wire == wireBytes && value <= uint64(len(rest)):
				f.bytes, rest = rest[:value], rest[value:]
			default:
				return
			}
			if !yield(tag>>wireTypeBits, f) {
				return
			}
		}
	}
}

func find(message []byte, number uint64) (last field) {
	for n, f := range fields(message) {
		if n == number {
			last = f
		}
	}
	return last
}
