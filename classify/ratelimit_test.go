package classify_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/spillway/spillway/classify"
)

func TestWaitsAsProvidersSpellThem(t *testing.T) {
	const none = -1
	now := time.Unix(1_800_000_000, 0) // 08:00:00 on 15 January 2027
	for _, test := range []struct {
		status  classify.Status
		headers []string
		wait    time.Duration
		meaning meaning
	}{
		{429, nil, none, meaning{classify.Ignored, true}},
		{429, []string{"Retry-After", "1.5"}, 1500 * time.Millisecond, meaning{classify.Ignored, true}},
		{429, []string{"Retry-After", "2", "Retry-After-Ms", "1250"}, 1250 * time.Millisecond, meaning{classify.Ignored, true}},
		{503, []string{"x-ms-retry-after-ms", "40"}, 40 * time.Millisecond, meaning{classify.Failure, true}},
		{429, []string{"X-RateLimit-Reset", "7"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{429, []string{"X-Rate-Limit-Reset", "1800000007"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{429, []string{"X-RateLimit-Reset", "1800000007500"}, 7500 * time.Millisecond, meaning{classify.Ignored, true}},
		{429, []string{"RateLimit-Reset", "1799999000"}, 0, meaning{classify.Ignored, true}},
		// This provider's clock is an hour ahead.
		{429, []string{"X-RateLimit-Reset", "1800003607", "Date", "Fri, 15 Jan 2027 09:00:00 GMT"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{503, []string{"Retry-After", "Fri, 15 Jan 2027 09:00:07 GMT", "Date", "Fri, 15 Jan 2027 09:00:00 GMT"}, 7 * time.Second, meaning{classify.Failure, true}},
		{429, []string{"RateLimit", `"day";r=9;t=8000, "api";r=0;t=7`}, 7 * time.Second, meaning{classify.Ignored, true}},
		{429, []string{"RateLimit", "limit=9, remaining=0, reset=7"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{429, []string{
			"x-ratelimit-remaining-requests", "12", "x-ratelimit-reset-requests", "6m0s",
			"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1.2s",
		}, 1200 * time.Millisecond, meaning{classify.Ignored, true}},
		{429, []string{"acme-ratelimit-tokens-remaining", "0", "acme-ratelimit-tokens-reset", "2027-01-15T08:00:07Z"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{429, []string{"X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", "3000"}, none, meaning{classify.Ignored, true}},
		{429, []string{"Retry-After", "NaN", "X-RateLimit-Reset", "-3"}, none, meaning{classify.Ignored, true}},
		{403, []string{"Retry-After", "7"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{403, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "7"}, 7 * time.Second, meaning{classify.Ignored, true}},
		{403, []string{"X-RateLimit-Remaining", "0"}, none, meaning{classify.Ignored, false}},
		{403, []string{"X-RateLimit-Remaining", "5", "X-RateLimit-Reset", "7"}, none, meaning{classify.ClientError, false}},
		{503, []string{"X-RateLimit-Reset", "3000"}, none, meaning{classify.Failure, true}},
		{400, []string{"X-Amzn-ErrorType", "ThrottlingException"}, none, meaning{classify.Ignored, false}},
		{400, []string{"X-Amzn-ErrorType", "ValidationException"}, none, meaning{classify.ClientError, false}},
		{420, nil, none, meaning{classify.Ignored, true}},
		{529, nil, none, meaning{classify.Failure, true}},
		{522, nil, none, meaning{classify.Failure, true}},
		{526, nil, none, meaning{classify.Failure, false}},
		{500, []string{"X-Should-Retry", "true"}, none, meaning{classify.Failure, true}},
	} {
		header := http.Header{}
		for i := 0; i < len(test.headers); i += 2 {
			header.Add(test.headers[i], test.headers[i+1])
		}
		r := classify.Answer(test.status, classify.HeaderSignals(test.status, header, now))
		if (meaning{r.Class, r.Retry}) != test.meaning || r.HasWait != (test.wait != none) || r.HasWait && r.Wait != test.wait {
			t.Errorf("%v %v: %+v", test.status, test.headers, r)
		}
	}
}
