package compat

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"golang.org/x/oauth2"

	"github.com/spillway/spillway/httpmw"
)

// signedIn gives the token of whoever is using a client at the moment.
type signedIn struct{ user string }

func (s *signedIn) Token() (*oauth2.Token, error) { return &oauth2.Token{AccessToken: s.user}, nil }

// An oauth2 transport below Spillway adds its token after the stale answer's key
// is made, so two users' requests look the same from above.
func TestStaleAnswersWithOAuth2(t *testing.T) {
	for _, c := range []struct {
		name, policy string
		below        bool
		// stale is what each user gets in an outage, once only the first has called.
		stale map[string]string
	}{
		{"below", "{fallback: {stale: 1m}}", true, nil},
		{"below, with answers declared shared", "{fallback: {stale: 1m}, shared_answers: true}", true, map[string]string{"first": "for Bearer first", "second": "for Bearer first"}},
		{"above", "{fallback: {stale: 1m}}", false, map[string]string{"first": "for Bearer first"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var down atomic.Bool
			server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if down.Load() {
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
				// Even a careless header must not let an answer cross between users.
				w.Header().Set("Cache-Control", "public")
				fmt.Fprint(w, "for ", r.Header.Get("Authorization"))
			}))
			engine := newEngine(t, "outbound: {defaults: "+c.policy+"}")
			tokens, base := &signedIn{"first"}, server.Client().Transport
			client := &http.Client{Transport: &oauth2.Transport{Source: tokens, Base: httpmw.Transport(engine, base)}}
			if c.below {
				client.Transport = httpmw.Transport(engine, &oauth2.Transport{Source: tokens, Base: base})
			}

			get(t, client, server.URL).want(t, http.StatusOK, "for Bearer first")
			down.Store(true)
			for _, user := range []string{"first", "second"} {
				tokens.user = user
				got := get(t, client, server.URL)
				if want, ok := c.stale[user]; !ok {
					got.want(t, http.StatusInternalServerError, "")
				} else if got.text != want || got.Header.Get("X-Fallback") != "stale" {
					t.Errorf("the %s user got %s %q, want %q marked stale", user, got.Status, got.text, want)
				}
			}
		})
	}
}
