package drill

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spillway/spillway/policy"
)

func policyAt(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o640); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPolicyFileGetsOneFaultAndIsRestored(t *testing.T) {
	for name, text := range map[string]string{
		"plain":    "# Ours.\r\noutbound:\r\n    rules:\r\n    - {name: a, func: a}\r\n    - name: db\r\n      func: db\r\n",
		"JSON":     `{"outbound": {"rules": [{"name": "db", "func": "db"}, {"func": "a"}]}}`,
		"nameless": "outbound: {rules: [{func: a}, {func: db}]}",
		"anchored": "outbound:\n  rules:\n    - &db {name: db, func: db, timeout: 1s}\n    - {<<: *db, name: a, func: a}\n",
		"leftover": "outbound: {rules: [{func: a}, {func: db, fault: {drop: true, until: 2001-01-01T00:00:00Z}}]}",
		"inherits": "outbound: {defaults: {fault: off}, rules: [{func: a}, {func: db}]}",
	} {
		t.Run(name, func(t *testing.T) {
			path := policyAt(t, text)
			link := filepath.Join(t.TempDir(), "link.yaml")
			if err := os.Symlink(path, link); err != nil {
				t.Fatal(err)
			}
			before, _ := os.Stat(path)
			file, err := newPolicyFile(link, "db")
			if err != nil {
				t.Fatal(err)
			}
			until := time.Now().Add(time.Minute)
			end, err := file.Inject(Fault{Delay: 1500 * time.Millisecond, Until: until})
			if err != nil {
				t.Fatal(err)
			}
			faulty, _ := os.ReadFile(path)
			cfg, err := policy.Parse(faulty)
			if err != nil {
				t.Fatal(err)
			}
			for _, rule := range cfg.Resolved().Outbound.Rules {
				f := rule.Fault
				if (f != nil) != (rule.Name == "db") || f != nil && (f.Delay != 1500*time.Millisecond || f.Drop || !f.Until.Equal(until)) {
					t.Errorf("rule %s has fault %+v in\n%s", rule.Name, f, faulty)
				}
			}
			err = end()
			restored, _ := os.ReadFile(link)
			if after, _ := os.Stat(path); err != nil || string(restored) != text || after.Mode() != before.Mode() {
				t.Errorf("restored as %q with mode %v: %v", restored, after.Mode(), err)
			}
		})
	}
}

func TestAnEditDuringTheFaultIsKept(t *testing.T) {
	path := policyAt(t, "outbound: {rules: [{func: db}]}")
	end, err := policyFile{path, "db"}.Inject(Fault{Until: time.Now()})
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte("service: edited"), 0o600); err != nil {
		t.Fatal(err)
	}
	err = end()
	if text, _ := os.ReadFile(path); string(text) != "service: edited" || err == nil || !strings.Contains(err.Error(), "was changed") {
		t.Errorf("the file holds %q: %v", text, err)
	}
}
