package rpc

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
)

// A frame begins with a byte of flags, and four of length.
const (
	prefixSize     = 5
	flagCompressed = 0x01
	flagConnectEnd = 0x02
	flagWebEnd     = 0x80
)

// MaxStatus is the size of the largest status that is read from a body.
const MaxStatus = 64 << 10

// Scanner follows the frames of a response's body as they pass, and keeps only the
// one in which gRPC-Web and Connect streams say how the call ended. A unary
// Connect error has no frames, and is all kept.
type Scanner struct {
	Protocol Protocol
	// Messages counts those that have begun.
	Messages int

	prefix  [prefixSize]byte
	filled  int
	left    uint32
	last    []byte
	ended   bool
	quantum []byte // base64 that is not yet decoded
}

// Scan takes the next part of the body.
func (s *Scanner) Scan(data []byte) {
	switch s.Protocol {
	case ConnectUnary:
		s.keep(data)
	case WebText:
		s.scanText(data)
	default:
		s.scanFrames(data)
	}
}

// scanText decodes four letters at a time, since padding may come after any flush.
func (s *Scanner) scanText(text []byte) {
	const letters = 4
	var plain [letters]byte
	for _, c := range text {
		s.quantum = append(s.quantum, c)
		if len(s.quantum) == letters {
			n, _ := base64.StdEncoding.Decode(plain[:], s.quantum) // The client will refuse what we cannot read.
			s.scanFrames(plain[:n])
			s.quantum = s.quantum[:0]
		}
	}
}

func (s *Scanner) scanFrames(data []byte) {
	for len(data) > 0 && !s.ended {
		if s.filled < prefixSize {
			n := copy(s.prefix[s.filled:], data)
			s.filled, data = s.filled+n, data[n:]
			if s.filled < prefixSize {
				return
			}
			s.left = binary.BigEndian.Uint32(s.prefix[1:])
			if !s.inLast() {
				s.Messages++
			}
		}
		n := min(uint64(len(data)), uint64(s.left))
		if s.inLast() {
			s.keep(data[:n])
		}
		s.left, data = s.left-uint32(n), data[n:]
		if s.left == 0 {
			s.filled, s.ended = 0, s.inLast()
		}
	}
}

func (s *Scanner) inLast() bool {
	if s.Protocol == ConnectStream {
		return s.prefix[0]&flagConnectEnd != 0
	}
	return s.Protocol != GRPC && s.prefix[0]&flagWebEnd != 0
}

func (s *Scanner) keep(data []byte) {
	s.last = append(s.last, data[:min(len(data), MaxStatus-len(s.last))]...)
}

// Ended reports whether the body has said all that it has to say.
func (s *Scanner) Ended() bool { return s.ended }

// Status returns the status that the body ended in, if it has one that can be read.
func (s *Scanner) Status() (Status, bool) {
	if s.Protocol == ConnectUnary {
		return ConnectStatus(s.last)
	}
	if !s.ended {
		return Status{}, false
	}
	last := s.last
	if s.prefix[0]&flagCompressed != 0 {
		last = gunzip(last)
	}
	if s.Protocol == ConnectStream {
		var end connectEnd
		if err := json.Unmarshal(last, &end); err != nil || end.Error == nil {
			return Status{}, err == nil
		}
		status, _ := end.Error.status()
		return status, true
	}
	trailer := http.Header{}
	for line := range strings.Lines(string(last)) {
		name, value, _ := strings.Cut(line, ":")
		trailer.Add(name, strings.TrimSpace(value))
	}
	return StatusIn(trailer, "")
}

// Final returns the status of a response that has ended, wherever that stands. It
// is OK if there is none that can be read, which is for the caller's own client to judge.
func (s *Scanner) Final(header, trailer http.Header) Status {
	if status, found := s.Status(); found {
		return status
	}
	if status, found := StatusIn(trailer, ""); found {
		return status
	}
	status, _ := StatusIn(header, "")
	return status
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

// gunzip returns nothing for another compression.
func gunzip(packed []byte) []byte {
	reader := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(reader)
	if reader.Reset(bytes.NewReader(packed)) != nil {
		return nil
	}
	plain, _ := io.ReadAll(io.LimitReader(reader, MaxStatus)) // What was read may hold the status.
	return plain
}
