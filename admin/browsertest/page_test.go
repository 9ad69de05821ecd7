// Package browsertest drives the status page in Chromium. It is a module of its
// own, to keep the browser driver out of users' builds.
package browsertest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/spillway/spillway/admin"
	"github.com/spillway/spillway/internal/testserver"
	"github.com/spillway/spillway/policy"
)

var screenshot = flag.String("screenshot", "", "save a picture of the page during a trip to this `file`")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var quiet = policy.WithLogger(slog.New(slog.DiscardHandler))

type browser struct {
	*testing.T
	ctx context.Context
}

// open fails the test if the page ever logs an error, as a script that throws
// or breaks the security policy does. Messages that hold a harmless text are let pass.
func open(t *testing.T, url string, harmless ...string) browser {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	t.Cleanup(cancel)
	// The sandbox is not to be had in most containers.
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.Find(t, "chromium")), chromedp.NoSandbox, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	var listening sync.WaitGroup
	t.Cleanup(listening.Wait)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1360, 900))
	console := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range console {
			holds := func(text string) bool { return strings.Contains(message.Text, text) }
			if err == nil && !holds("net::ERR_") && !slices.ContainsFunc(harmless, holds) {
				t.Errorf("console: %+v", message)
			}
		}
	})
	b.do(chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func eval[T any](b browser, script string) T {
	return must(chromedp.Run(b.ctx, chromedp.Evaluate[T](script)))
}

func (b browser) text(selector string) string {
	return eval[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

func (b browser) count(selector string) int {
	return eval[int](b, fmt.Sprintf(`document.querySelectorAll(%q).length`, selector))
}

// click finds and clicks in one step, since the page changes each second.
func (b browser) click(selector string) {
	eval[bool](b, fmt.Sprintf(`document.querySelector(%q).click(), true`, selector))
}

func (b browser) until(what string, done func() bool) {
	b.Helper()
	for end := time.Now().Add(time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			b.Fatalf("waited in vain for %s, in:\n%s", what, b.text("body"))
		}
	}
}

// await waits until the first element that matches shows the text.
func (b browser) await(selector, want string) {
	b.Helper()
	b.until(selector+" to show "+want, func() bool { return strings.Contains(b.text(selector), want) })
}

func TestATripIsTheFirstThingOnThePage(t *testing.T) {
	picture := must(filepath.Abs(*screenshot))
	testserver.Find(t, "chromium")
	shop := testserver.StartShop(t)
	shop.EditStorefront(
		"grpc: shop.Catalog/*\n", "grpc: shop.Catalog/*\n      bulkhead: {max: 40}\n",
		"inbound:\n", "overrides: [{name: spring-sale, until: 2100-01-01T00:00:00Z, scale_limits: 150%}]\ninbound:\n")
	b := open(t, "http://"+shop.StatusAddr+"/storefront/")
	b.await(".group .legend", "ok")
	if *screenshot != "" {
		time.Sleep(40 * time.Second) // so that the charts have a past
	}

	shop.BreakCatalog()
	b.await(".finding h3", "catalog is failing, and its breaker is open")
	b.await(".group .head", "catalog")
	b.await(".group figure:nth-child(2) .legend", "breaker open")
	b.await(".group figure:nth-child(3) .legend", "p99")
	b.await(".group table", "of 40 left")
	b.await("#trips", "shop.Catalog/Product")
	b.await("#alterations", "spring-sale")
	if *screenshot != "" {
		time.Sleep(14 * time.Second)
		b.await(".finding h3", "its breaker is open")
		savePicture(t, picture, decode(must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))))
	}

	b.click("summary")
	b.await("#policy", "reviews: on")
	shop.EditStorefront("reviews: on", "reviews: off")
	b.await("#tiles", "reviews off")
	b.await("#policy", "reviews: off")
	shop.EditStorefront("service: storefront", "servise: storefront")
	b.await("#tiles", "reload refused")
	b.await("#findings", "servise")

	shop.Stop()
	b.await("#lost", "not answering")
}

func fail(context.Context) (int, error) { return 0, errors.New("down") }

func TestNamesStayText(t *testing.T) {
	const name = `<b id="markup">'&amp;</b></script>`
	engine := must(policy.New(policy.Config{
		Switches: map[string]bool{name: false},
		Outbound: policy.Section{Rules: []policy.Rule{{Name: name, Func: []string{"db.*"}}}},
	}, quiet))
	defer engine.Close()
	server := httptest.NewServer(http.StripPrefix("/a/b", admin.Handler(engine)))
	defer server.Close()
	b := open(t, server.URL+"/a/b/")
	for range 20 {
		_, _ = policy.Do(t.Context(), engine, "db."+name, fail)
	}
	for _, selector := range []string{".finding h3", ".finding p", "#tiles", ".group .head", ".group table", "#trips"} {
		b.await(selector, name)
	}
	if b.count("#markup") != 0 {
		t.Error("a name became an element")
	}
}

func TestAThousandMethodsStayUsable(t *testing.T) {
	var cfg policy.Config
	for i := range 100 {
		cfg.Outbound.Rules = append(cfg.Outbound.Rules, policy.Rule{Name: fmt.Sprint("service", i), Func: []string{fmt.Sprintf("s%d.*", i)}})
	}
	engine := must(policy.New(cfg, quiet))
	defer engine.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/spillway", admin.Handler(engine))
	server := httptest.NewServer(mux)
	defer server.Close()
	b := open(t, server.URL+"/ops/spillway")
	b.await(".finding h3", "No calls yet")
	b.await("#tiles", engine.Status().Policy.Version)
	for i := range 1000 {
		must(policy.Do(t.Context(), engine, fmt.Sprintf("s%d.m%d", i/10, i), func(context.Context) (int, error) { return 0, nil }))
	}
	for range 20 {
		_, _ = policy.Do(t.Context(), engine, "s77.m777", fail)
	}

	b.await(".finding h3", "service77 is failing")
	b.await("#count", "1,000 methods")
	b.await(".group td", "s77.m777")
	if n := b.count("body *"); n > 1500 {
		t.Errorf("the page has %d elements", n)
	}
	b.click("#groups > button")
	b.await("#groups > button", "30 hidden")

	b.do(chromedp.SendKeys("#filter", "s42."))
	b.await("#count", "10 methods")
	b.await(".group .head", "service42")
	b.await(".finding h3", "service77 is failing")
	b.click(".group td button")
	b.await("#count", "1 method;")
	b.click(".group .head")
	if b.count(".group .charts") != 0 {
		t.Error("the group did not close")
	}
}
