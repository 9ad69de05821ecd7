package yamltree

import (
	"fmt"
	"strings"
	"testing"
)

func TestEveryWayToBeDenseIsRefusedUnread(t *testing.T) {
	for _, item := range []string{"a,", "[],", "{},", "a: b,", "-\n", "-\r", "-\u0085", "- ", "?\n", "a:\n", "#\n", "[", "-\x00\n\x00"} {
		err := checkSize([]byte(strings.Repeat(item, MaxBytes/len(item))))
		if err == nil || !strings.Contains(err.Message, "over 1,000,000 keys") || err.Line == 0 {
			t.Errorf("%q: got %v", item, err)
		}
	}
	if _, err := Read(make([]byte, MaxBytes+1)); err == nil || !strings.Contains(err.Message, "over 4 MiB") {
		t.Errorf("a byte too many: got %v", err)
	}
}

func TestAFullFileOfOrdinaryTextIsNotTooDense(t *testing.T) {
	for _, format := range []string{
		"    t%06d: {rate: 5/s}\n",
		`"t%06d":{"rate":"5/s","burst":9},`,
		"  - {http: \"GET /a%d/{id}\", timeout: 1s, retry: {attempts: 2}}\n",
		"  - 123e4567-e89b-12d3-a456-%012d\n",
		"########## ---------- %d\n",
	} {
		var text []byte
		for i := 0; len(text) < MaxBytes-100; i++ {
			text = fmt.Appendf(text, format, i)
		}
		if err := checkSize(text); err != nil {
			t.Errorf("%q: %v", format, err)
		}
	}
}
