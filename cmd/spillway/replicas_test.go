package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestCheckKnowsReplicasAndFailover(t *testing.T) {
	for rules, want := range map[string]string{
		`{http: a.test/, replicas: dns, failover: "https://b.test"}, {http: c.test/}`: "",
		`{http: a.test/, replicas: dns}, {http: a.test/x, replicas: off}`:             "",
		`{grpc: p.S/*, failover: b.test:443}`:                                         "",
		`{http: a.test/, replicas: dns, exempt: true}`:                                "is exempt",
		`{http: a.test/, failover: "https://A.test/"}`:                                "fail over from",
		`{http: a.test/, failover: "http://b.test"}`:                                  "not encrypted",
		`{http: a.test/, replicas: dns}, {http: a.test/x}`:                            "`replicas: off`",
		`{http: a.test/, failover: "https://b.test"}, {http: a.test/x}`:               "`failover: off`",
	} {
		report := checkReport(t, servicePolicies(t, "outbound: {rules: ["+rules+"]}")...)
		said := append(report.Findings, report.Notes...)
		if len(said) != min(len(want), 1) || want != "" && !strings.Contains(said[0].Message, want) {
			t.Errorf("%s: got %v, want %q", rules, said, want)
		}
	}
}

func TestExplainShowsReplicasAndFailover(t *testing.T) {
	path := servicePolicies(t, `outbound: {defaults: {replicas: dns}, rules: [{http: a.test/, failover: ["https://b.test", "https://c.test"]}]}`)[0]
	got := spillway(t, "explain", path, "GET https://a.test/x")
	if !regexp.MustCompile(`replicas +dns +written in defaults.*\n +failover +https://b.test, https://c.test +written`).MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
}
