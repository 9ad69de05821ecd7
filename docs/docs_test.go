// Package docs_test keeps the manual's snippets and links working.
package docs_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway/spillway/policy"
)

func pages(t *testing.T) map[string]string {
	names, _ := filepath.Glob("*.md")
	texts := map[string]string{}
	for _, name := range append(names, "../README.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts[name] = string(text)
	}
	return texts
}

// blocks returns the code blocks of one language, by page and line.
func blocks(t *testing.T, language string) map[string]string {
	fence := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
	found := map[string]string{}
	for name, text := range pages(t) {
		for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
			found[fmt.Sprintf("%s:%d", name, strings.Count(text[:at[2]], "\n")+1)] = text[at[2]:at[3]]
		}
	}
	if len(found) == 0 {
		t.Fatal("no blocks of", language)
	}
	return found
}

func TestPoliciesParse(t *testing.T) {
	for place, text := range blocks(t, "yaml") {
		if _, err := policy.ParseFile(place, []byte(text)); err != nil {
			t.Error(err)
		}
	}
}

const module = "github.com/spillway/spillway/"

var imports = []string{
	"context", "database/sql", "errors", "log", "log/slog", "net/http", "time", "google.golang.org/grpc",
	module + "admin", module + "classify", module + "grpcint", module + "httpmw", module + "otelx", module + "policy",
	module + "redisx", module + "sqlmw", module + "policy/policytest", "database/sql/driver", "testing", "testing/synctest",
	"github.com/redis/go-redis/v9",
}

// A snippet is a whole file, or declarations whose imports are left out.
func TestGoSnippetsCompile(t *testing.T) {
	dir, overlay, args := t.TempDir(), map[string]string{}, []string(nil)
	write := func(name string, data []byte) string {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	for place, code := range blocks(t, "go") {
		head := ""
		if !strings.Contains(code, "package ") {
			head = "package snippet\n"
			for _, pkg := range imports {
				name := path.Base(strings.TrimSuffix(pkg, "/go-redis/v9"))
				if regexp.MustCompile(`[^\w."]` + name + `\.[A-Z]`).MatchString(code) {
					head += fmt.Sprintf("import %q\n", pkg)
				}
			}
		}
		name := fmt.Sprint("snippet", len(args))
		overlay[name+"/snippet.go"] = write(name+".go", []byte(head+"//line "+place+"\n"+code))
		args = append(args, "./"+name)
	}
	spec, _ := json.Marshal(map[string]map[string]string{"Replace": overlay})
	build := exec.Command("go", append([]string{"build", "-overlay", write("overlay.json", spec)}, args...)...)
	if output, err := build.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	code := regexp.MustCompile("(?s)```.*?```")
	for name, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(name), match[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
