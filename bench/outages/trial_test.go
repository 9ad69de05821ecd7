package main

import (
	"testing"
	"time"
)

func TestATrialCountsWhatAnOutageCosts(t *testing.T) {
	const gobreaker = 2
	tr := trial{
		flows: []flow{{endpoint: "reports", rate: 100}}, length: 3 * time.Second, latency: ms, proxies: 1,
		faults: []fault{{kind: erring, from: time.Second, length: time.Second}},
	}
	for _, p := range all {
		bare, broken := tr.run(t, p, contenders[none]), tr.run(t, p, contenders[gobreaker])
		if bare.lost < 70 || bare.lost > 130 || bare.sent != bare.lost || bare.needless != 0 {
			t.Errorf("%s, with no library: %v", p.name, bare)
		}
		if broken.calls != bare.calls || broken.sent > 10 || broken.needless < 70 || broken.lost != bare.lost+broken.needless {
			t.Errorf("%s, with a breaker that stays open: %v", p.name, broken)
		}
	}
}
