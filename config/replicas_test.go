package config_test

import (
	"strings"
	"testing"

	"github.com/spillway/spillway/policy"
)

func TestReplicasAndFailoverAreChecked(t *testing.T) {
	for section, want := range map[string]string{
		`defaults: {replicas: dns}, rules: [{http: a.test/, replicas: off}, {grpc: p.S/*}]`:                     "",
		`rules: [{http: [a.test/x, GET a.test/y], replicas: ["[::1]:80", b:1], failover: "https://b.test/v1"}]`: "",
		`rules: [{grpc: p.S/*, failover: [b.test:443]}]`:                                                        "",
		`defaults: {failover: "https://b.test"}`:                                                                "all name that host",
		`defaults: {replicas: [b:1]}`:                                                                           "all name that host",
		`rules: [{http: /x, failover: "https://b.test"}]`:                                                       "all name that host",
		`rules: [{http: [a.test/, c.test/], replicas: [b:1]}]`:                                                  "all name that host",
		`rules: [{http: a.test/, replicas: [dns, b:1]}]`:                                                        `replicas[0]: "dns" is not a replica`,
		`rules: [{http: a.test/, replicas: "http://b:1"}]`:                                                      "is not a replica",
		`rules: [{http: a.test/, replicas: "b:1, c:1"}]`:                                                        "is not a replica",
		`rules: [{http: a.test/, replicas: b:70000}]`:                                                           "is not a replica",
		`rules: [{http: a.test/, replicas: [b:1, b:1]}]`:                                                        "listed twice",
		`rules: [{http: a.test/, failover: b.test}]`:                                                            "is not a base URL",
		`rules: [{http: a.test/, failover: "https://b.test/?x"}]`:                                               "is not a base URL",
		`rules: [{http: a.test/, failover: "https://me:hunter2@b.test"}]`:                                       "is not a base URL",
		`rules: [{grpc: p.S/*, failover: "dns:///b.test:443"}]`:                                                 "is not an address",
		`rules: [{grpc: p.S/*, failover: [a:1, b:1, c:1, d:1, e:1, f:1, g:1, h:1, i:1]}]`:                       "the most is 8",
		`rules: [{grpc: p.S/*, replicas: dns}]`:                                                                 "grpcint.Balanced()",
		`rules: [{func: f, failover: b:1}]`:                                                                     "only an http or a grpc rule",
	} {
		_, err := policy.Parse([]byte("outbound: {" + section + "}"))
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v, want %q", section, err, want)
		}
	}
}
