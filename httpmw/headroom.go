package httpmw

import (
	"fmt"
	"net/http"
	"time"

	"github.com/spillway/spillway/adapter/contract"
)

// writeHeadroom tells the client of an admitted request what its limit has left.
func writeHeadroom(header http.Header, h *contract.Headroom) {
	name, quota := describeQuota(h.Rule, h.Rate)
	header[headerRateLimit] = []string{fmt.Sprintf("%s;r=%d;t=%d", name, h.Remaining, (h.Refill+time.Second-1)/time.Second)}
	header[headerRateLimitPolicy] = []string{quota}
}
