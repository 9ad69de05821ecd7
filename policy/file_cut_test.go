package policy_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheStartOfAFileIsNotBelievedQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const start, rest = "service: shop\n", "outbound: {defaults: {limits: {rate: 5/h}}}\n"
		f := newFollowedFile(t)
		f.write("policy.yaml", start+rest)
		f.open()
		unlimited := func() bool { return len(f.engine.Config().Outbound.Defaults.Limits) == 0 }

		began := time.Now()
		f.must(os.Truncate(f.path, int64(len(start))))
		f.await("the shorter policy, which has stood", unlimited)
		if took := time.Since(began); took < 5*time.Second {
			t.Errorf("the limit was dropped after %v", took)
		}
	})
}
