package httpmw

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/policy"
)

// advice is the header values that tell a refused caller when to come back.
type advice struct {
	rule    string
	rate    policy.Rate
	seconds int64

	retryAfter, state, quota [1]string
}

// adviceCache keeps the latest advice, since a flood is given the same again
// and again.
type adviceCache [128]atomic.Pointer[advice]

func (c *adviceCache) on(rejection *policy.Rejection) *advice {
	seconds := int64((rejection.RetryAfter-1)/time.Second) + 1
	slot := &c[uint(seconds+31*int64(len(rejection.Rule))+7*int64(rejection.Rate.Count))%uint(len(c))]
	a := slot.Load()
	if a == nil || a.seconds != seconds || a.rule != rejection.Rule || a.rate != rejection.Rate {
		a = &advice{rule: rejection.Rule, rate: rejection.Rate, seconds: seconds}
		a.retryAfter[0] = strconv.FormatInt(seconds, 10)
		if rejection.Reason == policy.RateLimited {
			name, quota := describeQuota(a.rule, a.rate)
			a.state[0], a.quota[0] = name+";r=0;t="+a.retryAfter[0], quota
		}
		slot.Store(a)
	}
	return a
}

// describeQuota follows draft 11 of the IETF's RateLimit headers, whose quota
// and window are whole numbers and whose name is printable ASCII.
func describeQuota(rule string, rate policy.Rate) (name, quota string) {
	name = `"` + strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			return '_'
		}
		return r
	}, rule) + `"`
	window := math.Ceil(max(rate.Per.Seconds(), 1/rate.PerSecond()))
	return name, fmt.Sprintf("%s;q=%d;w=%d", name, int64(math.Round(rate.PerSecond()*window)), int64(window))
}
