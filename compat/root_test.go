package compat

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"testing"
)

// go-grpc-middleware is not listed: grpcint recovers panics with it.
var frameworks = regexp.MustCompile(`go-chi/|gin-gonic/|connectrpc\.com/|resty|websocket|otelgrpc|otelhttp|httpsnoop|x/oauth2|jackc/|lib/pq|go-sql-driver/|labstack/|jmoiron/|gorm\.io/`)

func TestTheRootModuleRequiresNoFramework(t *testing.T) {
	text, err := exec.Command("go", "mod", "edit", "-json", "../go.mod").Output()
	check(t, err)
	var root struct{ Require []struct{ Path string } }
	check(t, json.Unmarshal(text, &root))
	if len(root.Require) == 0 {
		t.Fatalf("no requirements were read from %s", text)
	}
	for _, module := range root.Require {
		if frameworks.MatchString(module.Path) {
			t.Errorf("the root module requires %s; use it only in this module", module.Path)
		}
	}
}
