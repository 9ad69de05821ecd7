package policy_test

import (
	"os"
	"testing"

	"github.com/spillway/spillway/policy"
)

func TestExampleParses(t *testing.T) {
	data, err := os.ReadFile("testdata/example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := policy.Parse(data); err != nil {
		t.Fatal(err)
	}
}
