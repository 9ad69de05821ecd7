package testserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Shop is a running `examples/shop -serve`.
type Shop struct {
	*Process
	// StatusAddr serves /storefront/, /catalog/ and /metrics.
	StatusAddr string

	t          testing.TB
	storefront string
}

// StartShop builds the shop, and runs it with further flags until the test ends.
func StartShop(t testing.TB, flags ...string) *Shop {
	t.Helper()
	dir := t.TempDir()
	program := filepath.Join(dir, "program")
	_, thisFile, _, _ := runtime.Caller(0)
	build := exec.Command("go", "build", "-o", program, "../../examples/shop")
	build.Dir = filepath.Dir(thisFile)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the shop: %v\n%s", err, output)
	}
	s := &Shop{StatusAddr: FreeAddr(t), t: t}
	command := []string{"TMPDIR=" + dir, program, "-serve", "-addr", "127.0.0.1:0", "-status", s.StatusAddr}
	s.Process = Start(t, s.StatusAddr, "env", append(command, flags...)...)
	policies, err := filepath.Glob(filepath.Join(dir, "shop*", "storefront.yaml"))
	if err != nil || len(policies) != 1 {
		t.Fatalf("the storefront's policy is at %q: %v", policies, err)
	}
	s.storefront = policies[0]
	s.awaitDrills()
	return s
}

// awaitDrills waits for the file that the shop writes last, once it knows its addresses.
func (s *Shop) awaitDrills() {
	s.t.Helper()
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if file, err := os.Stat(s.Path("drills.yaml")); err == nil && file.Size() > 0 {
			return
		}
	}
	s.t.Fatal("the shop did not write drills.yaml")
}

// Path returns where the shop keeps storefront.yaml, catalog.yaml or drills.yaml.
func (s *Shop) Path(file string) string { return filepath.Join(filepath.Dir(s.storefront), file) }

// EditStorefront changes the policy file that the storefront follows. The edits
// are pairs of old and new text.
func (s *Shop) EditStorefront(edits ...string) {
	s.t.Helper()
	data, err := os.ReadFile(s.storefront)
	if err != nil {
		s.t.Fatal(err)
	}
	text := string(data)
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(text, edits[i]) {
			s.t.Fatalf("the storefront's policy does not hold %q", edits[i])
		}
		text = strings.Replace(text, edits[i], edits[i+1], 1)
	}
	if err := os.WriteFile(s.storefront, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// BreakCatalog makes every call for a page's product fail from now on.
func (s *Shop) BreakCatalog() {
	s.t.Helper()
	const rule = "grpc: shop.Catalog/*\n"
	s.EditStorefront(rule, rule+"      fault: {status: UNAVAILABLE, until: 2100-01-01T00:00:00Z}\n")
}
