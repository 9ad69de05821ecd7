package main

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/spillway/spillway/policy"
)

func TestSchemaAgreesWithTheParser(t *testing.T) {
	var printed jsonschema.Schema
	if err := json.Unmarshal([]byte(spillway(t, "schema").stdout), &printed); err != nil {
		t.Fatal(err)
	}
	schema, err := printed.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	example, err := os.ReadFile(examplePolicyPath)
	if err != nil {
		t.Fatal(err)
	}
	out := func(rule string) string { return "outbound: {defaults: {" + rule + "}}" }
	for text, valid := range map[string]bool{
		string(example):        true,
		string(startingPolicy): true,
		"{x-anchors: 1, cluster: {on_failure: refuse, instances: 3}}":             true,
		out("retry: false, hedge: on, limits: off, timeout: off"):                 true,
		out("limits: {rate: 5/10s, max_wait: 0, per: [rule, 'key:a']}"):           true,
		out("breaker: {failure_ratio: 0.3, force: off}, results: {retry: [500]}"): true,
		out("results: {ignore: NOT_FOUND}, fallback: {queue: {expires: 1h30m}}"):  true,

		"servise: a":                               false,
		"version: 2":                               false,
		"inbound: {defaults: {retry: off}}":        false,
		out("shed: off"):                           false,
		out("timeout: 500"):                        false,
		out("priority: urgent"):                    false,
		out("retry: {attempts: 0}"):                false,
		out("limits: [{burst: 1}]"):                false,
		out("limits: [{rate: 1/s, per: user}]"):    false,
		out("limits: [{rate: 1/s, scope: world}]"): false,
		out("breaker: {failure_ratio: 30}"):        false,
	} {
		var tree, instance any
		if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
			t.Fatal(err)
		}
		asJSON, _ := json.Marshal(tree)
		if err := json.Unmarshal(asJSON, &instance); err != nil {
			t.Fatal(err)
		}
		_, parseErr := policy.Parse([]byte(text))
		if err := schema.Validate(instance); (err == nil) != valid || (parseErr == nil) != valid {
			t.Errorf("%.100s: the schema says %v, and the parser %v", text, err, parseErr)
		}
	}
}
