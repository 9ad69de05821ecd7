package browsertest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/policy"
)

// service is an engine whose status page is open in a browser.
type service struct {
	browser
	engine *policy.Engine
	url    string
	// While hung is set, the page's requests get no answer, and are counted in held.
	hung atomic.Bool
	held atomic.Int32
}

func serve(t *testing.T, text string, options ...policy.Option) *service {
	t.Parallel()
	s := &service{engine: must(policy.New(must(policy.Parse([]byte(text))), append(options, quiet)...))}
	t.Cleanup(func() { s.engine.Close() })
	page := admin.Handler(s.engine)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.hung.Load() {
			page.ServeHTTP(w, r)
			return
		}
		s.held.Add(1)
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	s.url, s.browser = server.URL, open(t, server.URL)
	s.await("#clock", "as of")
	return s
}

func (s *service) apply(text string) {
	s.Helper()
	if err := s.engine.Apply(must(policy.Parse([]byte(text)))); err != nil {
		s.Fatal(err)
	}
}

func succeed(context.Context) (int, error) { return 0, nil }

func (s *service) call(name string, times int, f func(context.Context) (int, error)) {
	for range times {
		_, _ = policy.Do(s.Context(), s.engine, name, f)
	}
}

// awaitDuring repeats traffic until the text shows, since the page judges only
// the last ten seconds.
func (s *service) awaitDuring(traffic func(), selector, want string) {
	s.Helper()
	s.until(selector+" to show "+want, func() bool {
		traffic()
		return strings.Contains(s.text(selector), want)
	})
}

// awaitRedraw returns once the page shows a report that was made after the call.
func (s *service) awaitRedraw() {
	for range 2 {
		before := s.text("#clock")
		s.until("a new report", func() bool { return s.text("#clock") != before })
	}
}

func (b browser) largestText() string {
	return eval[string](b, `{
		const size = (node) => parseFloat(getComputedStyle(node).fontSize);
		const nodes = [...document.querySelectorAll("body *")].filter((node) => node.innerText);
		const largest = Math.max(...nodes.map(size));
		[...new Set(nodes.filter((node) => size(node) === largest).map((node) => node.innerText))].join(" | ");
	}`)
}

const dbPolicy = `{service: shop, outbound: {rules: [{name: db, func: db.*}]}}`

func TestThePageStaysLiveUnderASelection(t *testing.T) {
	s := serve(t, dbPolicy)
	eval[bool](s.browser, `getSelection().selectAllChildren(document.querySelector(".tile h3")), true`)
	s.call("db.get", 20, fail)
	s.await(".headline h3", "db is failing")
	if got := eval[string](s.browser, `getSelection().toString()`); !strings.EqualFold(got, "Policy") {
		t.Errorf("the selection is now %q", got)
	}
}

func TestAPageThatIsOutOfDateSaysSoInItsLargestText(t *testing.T) {
	s := serve(t, dbPolicy)
	s.click("#pause")
	if got := s.largestText(); got != "This page is paused" {
		t.Errorf("paused: %q", got)
	}
	s.click("#pause")
	s.until("the page to resume", func() bool { return s.largestText() == "No calls yet" })

	// The first request to hang leaves a second after the last answer. The browser
	// then gets two seconds more, and its clock stops.
	s.hung.Store(true)
	s.until("a request to hang", func() bool { return s.held.Load() > 0 })
	must(chromedp.Call(s.ctx, emulation.SetVirtualTimePolicy, emulation.SetVirtualTimePolicyParams{Policy: emulation.VirtualTimePolicyAdvance, Budget: new(2000.0)}))
	s.until("the page to give up", func() bool { return s.largestText() == "The service is not answering" })
}

func TestFailuresShowWhileABreakerRampsUp(t *testing.T) {
	s := serve(t, `outbound: {rules: [{name: db, func: db.*, breaker: {open_for: 100ms, ramp_up: 1h, failure_ratio: off}}]}`)
	s.call("db.get", 10, fail)
	s.awaitDuring(func() { s.call("db.get", 100, succeed) }, ".group .head", "ramping")
	sent := 0
	s.awaitDuring(func() {
		s.call("db.get", 1000, func(ctx context.Context) (int, error) {
			sent++
			if sent%10 >= 7 {
				return fail(ctx)
			}
			return 0, nil
		})
	}, ".headline", "an error or a timeout, and the breaker is letting traffic back")
}

func TestEachReasonIsShownWithItsShare(t *testing.T) {
	s := serve(t, `outbound: {rules: [{name: db, func: db.*, limits: [{rate: 2/h}], bulkhead: {max: 1}}]}`)
	s.call("db.get", 1, func(context.Context) (int, error) {
		s.call("db.get", 6, succeed)
		return 0, nil
	})
	s.call("db.get", 13, succeed)
	s.await(".headline", "60% of calls were refused as rate_limited and 30% as bulkhead_full")
	s.await(".group figure:nth-child(2) .legend", "bulkhead full")
}

func TestWhateverAltersProtectionIsInView(t *testing.T) {
	s := serve(t, `
outbound:
  rules:
    - {name: search, func: search, mode: shadow, limits: [{rate: 9/s}]}
    - {name: mail, func: mail, breaker: {force: open}}
    - {name: db, func: db.*, fault: {delay: 20ms, until: 2100-01-01T00:00:00Z}}
overrides: [{until: 2100-01-01T00:00:00Z, scale_limits: 50%}]`)
	for _, want := range []string{"search is in shadow mode", "mail has its breaker pinned open", "db gets a delay of 20ms", "scales every limit to 50%"} {
		s.await("#alterations", want)
	}
	s.apply(`{}`)
	s.until("the list to go", func() bool { return s.text("#alterations") == "" })
}

func TestAPinOrSwitchThatWasRemovedIsNotToldAsIfItStood(t *testing.T) {
	s := serve(t, `{switches: {reviews: off}, outbound: {rules: [{func: db, breaker: {force: open}}, {func: reviews, switch: reviews}]}}`)
	traffic := func() { s.call("db", 5, succeed); s.call("reviews", 5, succeed) }
	s.awaitDuring(traffic, "#findings", "db is cut off")
	s.awaitDuring(traffic, "#findings", "reviews is switched off")
	s.apply(`outbound: {rules: [{func: db}, {func: reviews}]}`)
	s.await("#tiles .tile:last-child", "None")
	got := s.text("#findings")
	for _, untrue := range []string{"probes", "is switched off", "cut off"} {
		if strings.Contains(got, untrue) {
			t.Errorf("the page says %q:\n%s", untrue, got)
		}
	}
}

func TestALinkHoldsTheView(t *testing.T) {
	s := serve(t, `outbound: {rules: [{name: cache, func: cache.*}, {name: db, func: db.*}]}`)
	for _, name := range []string{"cache.get", "db.get", "db.put & more"} {
		s.call(name, 1, succeed)
	}
	s.await("#count", "3 methods")
	s.do(chromedp.SendKeys("#filter", "db"))
	s.await("#count", "2 methods")
	s.click(".group tr:last-child button")
	s.await("#count", "1 method;")

	elsewhere := open(t, eval[string](s.browser, "location.href"))
	elsewhere.await("#count", "1 method;")
	elsewhere.await(".group td", "db.put & more")
	if got := eval[string](elsewhere, `document.querySelector("#filter").value`); got != `"db.put & more"` {
		t.Errorf("the filter is %q", got)
	}
}

// busyPolicy puts every kind of text and tone on the page.
const busyPolicy = `
service: checkout-gateway-europe-west
switches: {reviews: off, cards: on}
outbound:
  rules:
    - {name: db, func: db.*}
    - {name: mail, func: mail, limits: [{rate: 1/h}]}
    - {name: search, func: search, mode: shadow}`

func (s *service) getBusy() {
	faults := policy.Config{Outbound: policy.Section{Rules: make([]policy.Rule, 50)}}
	if s.engine.Apply(faults) == nil {
		s.Fatal("a bad policy was taken")
	}
	s.call("db.get", 20, fail)
	s.awaitDuring(func() { s.call("mail", 5, succeed); s.call("db.get", 5, succeed) }, "#findings", "mail is over its rate limit")
}

func TestScrollAndFocusSurviveOnAPhone(t *testing.T) {
	s := serve(t, busyPolicy)
	s.do(chromedp.EmulateViewport(390, 800))
	s.getBusy()
	const parts = `const table = document.querySelector(".group .scroll"), faults = document.querySelector("[data-key*=refused]");`
	eval[bool](s.browser, `{`+parts+`table.querySelector("button").focus(); table.scrollLeft = 120; faults.scrollTop = 60; true}`)
	s.call("a", 20, fail) // which goes above both
	s.await(".headline h3", "is failing")
	s.awaitRedraw()
	const after = `const table = document.activeElement.closest(".scroll"), faults = document.querySelector("[data-key*=refused]");`
	if got := eval[string](s.browser, `{`+after+`[table?.scrollLeft, faults.scrollTop, document.activeElement.innerText].join(" ")}`); got != "120 60 db.get" {
		t.Errorf("the table's scroll, the faults' scroll and the focus are %q", got)
	}
	if got := eval[string](s.browser, `[document.documentElement.scrollWidth, document.querySelector("h1").offsetHeight < 30].join(" ")`); got != "390 true" {
		t.Errorf("the page's width, and whether the name takes one line: %s", got)
	}
}

// lowContrast lists the text that is under WCAG AA's 4.5 to 1 against the
// backgrounds behind it, which a canvas blends.
const lowContrast = `{
	const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	const luminance = (colors) => {
		for (const color of colors) { pixel.fillStyle = color; pixel.fillRect(0, 0, 1, 1); }
		const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const styles = (node) => (node ? [...styles(node.parentElement), getComputedStyle(node)] : []);
	[...document.querySelectorAll("body *")].filter((node) => node.checkVisibility() && [...node.childNodes].some((child) => child.data?.trim())).flatMap((node) => {
		const behind = styles(node).map((style) => style.backgroundColor);
		const [a, b] = [luminance(behind), luminance([...behind, getComputedStyle(node).color])];
		const ratio = Math.max(a / b, b / a);
		return ratio < 4.5 || styles(node).some((style) => style.opacity < 1) ? [node.innerText + ": " + ratio.toFixed(2)] : [];
	});
}`

func TestContrastMeetsWCAGAA(t *testing.T) {
	s := serve(t, busyPolicy)
	s.getBusy()
	for _, state := range []string{"live", "paused"} {
		for _, scheme := range []string{"light", "dark"} {
			must(chromedp.Call(s.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}))
			if low := eval[[]string](s.browser, lowContrast); len(low) > 0 {
				t.Errorf("%s, %s: %q", state, scheme, low)
			}
		}
		s.click("#pause")
	}
}
