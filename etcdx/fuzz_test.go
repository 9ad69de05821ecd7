package etcdx

import (
	"os"
	"testing"

	"github.com/spillway/spillway/policy"
)

// FuzzRecord checks that whatever is accepted as a record can be acted on, and
// is written back with the same meaning.
func FuzzRecord(f *testing.F) {
	golden, err := os.ReadFile("testdata/format1-copy.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add([]byte(`{"format":1,"version":{"number":2,"share":0.5,"stable":2}}`))
	f.Add([]byte(`{"format":1,"version":{"number":1,"share":1},"gzip":"H4sI"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(data)
		if err != nil {
			return
		}
		v, err := r.version()
		if err != nil {
			return
		}
		if runs := v.numberFor(r.Key); runs < 1 || runs > v.Number {
			t.Errorf("under %+v an instance runs version %d", v, runs)
		}
		if text, err := r.text(v.SHA256); err == nil && (len(text) > policy.MaxSize || digest(text) != v.SHA256) {
			t.Errorf("accepted the wrong text, of %d bytes", len(text))
		}
		encoded, err := r.encode()
		if err != nil {
			return // Go reads some times that it will not write.
		}
		again, err := decodeVersion(nil, encoded)
		sameTime := again.Time.Equal(v.Time)
		again.Time = v.Time
		if err != nil || !sameTime || again != v {
			t.Errorf("%+v came back as %+v, %v", v, again, err)
		}
	})
}

// FuzzFlip checks that an edit sets its switch and no other.
func FuzzFlip(f *testing.F) {
	f.Add([]byte("switches: {é: on, a: on} # a: on"), "a")
	f.Add([]byte("\ufeffswitches:\r\n  b: &x true\r\n  a: *x\r\n"), "a")
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		edited, err := flip("fuzz", text, name, false)
		if err != nil {
			return
		}
		before, _ := policy.Parse(text)
		after, err := policy.Parse(edited)
		if err != nil || len(after.Switches) != len(before.Switches) {
			t.Fatalf("%q became %q: %v", text, edited, err)
		}
		for key, on := range before.Switches {
			if after.Switches[key] != (on && key != name) {
				t.Errorf("%q became %q", text, edited)
			}
		}
	})
}
