package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spillway/spillway/cmd/spillway/drill"
)

// writeGlimpse shows one page during an outage, since the drills take a minute.
func writeGlimpse(ctx context.Context, w io.Writer, how settings) error {
	const path = "/products/7"
	fmt.Fprintf(w, "GET %s, just after the database has died:\n", path)
	for _, run := range []struct {
		name string
		off  bool
	}{{"policy off:", true}, {"policy on:", false}} {
		how.policyOff = run.off
		page, err := viewWithoutDatabase(ctx, how, path)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "  %-11s %s\n", run.name, page)
	}
	fmt.Fprintln(w)
	return nil
}

// viewWithoutDatabase views a page, kills the database, and views the page again.
func viewWithoutDatabase(ctx context.Context, how settings, path string) (string, error) {
	s, err := openShop(how)
	if err != nil {
		return "", err
	}
	defer s.close()
	if _, err := view(ctx, s.storefrontURL+path); err != nil {
		return "", err
	}
	if _, err := s.faults["database"].Inject(drill.Fault{}); err != nil {
		return "", err
	}
	return view(ctx, s.storefrontURL+path)
}

// view describes a page in one line.
func view(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	page := fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(body)))
	if fallback := resp.Header.Get("X-Fallback"); fallback != "" {
		page += " (" + fallback + ")"
	}
	return page, err
}
