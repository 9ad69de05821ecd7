// Package fleet reads the status pages of many instances at once, and sums up
// what they say.
package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway/spillway/policy"
)

const (
	// maxReads keeps the open sockets under the usual limit of 1,024 files.
	maxReads     = 500
	maxPageBytes = 64 << 20
	maxRedirects = 3
	pageFormat   = 1
)

// Page is the JSON of a status page, as far as the commands use it.
type Page struct {
	Format int
	At     time.Time
	// Instance differs between any two running engines.
	Instance    string
	Service     string
	Closed      bool
	Policy      policy.PolicyStatus
	PolicyText  string `json:"policy_text"`
	Findings    []Finding
	Alterations []Finding
	Traffic     Traffic
	Groups      []Group
}

// Group is one rule's calls to one dependency, or into the service.
type Group struct {
	Rule    string
	Methods []policy.RouteStatus
}

// Finding is one line of a status page.
type Finding struct {
	// Key is the same for the same trouble on every instance.
	Key           string
	Severity      Severity
	Title, Detail string
}

// Traffic is an instance's calls over the last ten seconds.
type Traffic struct {
	PerSecond float64       `json:"per_second"`
	P99       time.Duration `json:"p99_ns"`
}

// Reading is one instance's page, or the reason that there is none.
type Reading struct {
	// Name is the address that was read and its path, without any credentials.
	Name string
	Page *Page
	Err  error
}

// Resolver finds the addresses of a name, as *net.Resolver does.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Options says how pages are read.
type Options struct {
	Header http.Header
	// Timeout bounds the look-up of a name, and each instance's answer.
	Timeout  time.Duration
	Resolver Resolver
}

// Reader reads the instances behind some URLs. It reaches them directly, never
// through a proxy.
type Reader struct {
	options Options
	sources []source
}

// source is one URL. Its client checks certificates against the URL's name,
// whichever address it calls.
type source struct {
	url    *url.URL
	client *http.Client
}

// NewReader refuses a URL that it could never read.
func NewReader(urls []string, options Options) (*Reader, error) {
	r := &Reader{options: options}
	for i, text := range urls {
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			// The text stays out of the error, since it may hold a password.
			return nil, fmt.Errorf("URL number %d is not that of a status page; write one such as http://10.0.0.7:9464/spillway", i+1)
		}
		transport := &http.Transport{TLSClientConfig: &tls.Config{ServerName: u.Hostname()}, IdleConnTimeout: time.Minute}
		r.sources = append(r.sources, source{u, &http.Client{Transport: transport, CheckRedirect: onSameHost}})
	}
	return r, nil
}

// onSameHost follows a mux that adds a slash, but not the way to a login page.
func onSameHost(next *http.Request, via []*http.Request) error {
	if next.URL.Host != via[0].URL.Host || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// Close ends the connections that were kept for the next Read.
func (r *Reader) Close() {
	for _, s := range r.sources {
		s.client.CloseIdleConnections()
	}
}

// Read looks the names up afresh, and asks every address for its page with the
// given parameters. An instance that was reached twice is returned once.
func (r *Reader) Read(ctx context.Context, query url.Values) []Reading {
	bySource := make([][]Reading, len(r.sources))
	var lookups, reads errgroup.Group
	lookups.SetLimit(maxReads)
	reads.SetLimit(maxReads)
	for i, s := range r.sources {
		lookups.Go(func() error {
			hosts, err := r.hostsOf(ctx, s.url)
			if err != nil {
				bySource[i] = []Reading{{Name: s.name(s.url.Host), Err: r.plain(err)}}
				return nil
			}
			bySource[i] = make([]Reading, len(hosts))
			for j, host := range hosts {
				reads.Go(func() error {
					page, err := r.read(ctx, s, host, query)
					bySource[i][j] = Reading{Name: s.name(host), Page: page, Err: r.plain(err)}
					return nil
				})
			}
			return nil
		})
	}
	_, _ = lookups.Wait(), reads.Wait() // Failures are in the readings.

	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Concat(bySource...), func(reading Reading) bool {
		id := reading.ID()
		again := seen[id]
		seen[id] = true
		return again
	})
}

// ID tells instances apart, even behind one address.
func (r Reading) ID() string {
	if r.Page == nil {
		return r.Name
	}
	return cmp.Or(r.Page.Instance, r.Name)
}

func (s source) name(host string) string { return host + strings.TrimSuffix(s.url.Path, "/") }

// hostsOf returns a host:port for each instance. A name with both kinds of
// address lists each instance twice, so its IPv6 ones are left out.
func (r *Reader) hostsOf(ctx context.Context, u *url.URL) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	addrs, err := r.options.Resolver.LookupNetIP(ctx, "ip", u.Hostname())
	if err != nil {
		return nil, err
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	slices.SortFunc(addrs, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) })
	var hosts []string
	for _, addr := range addrs {
		if addr.Unmap().Is4() == addrs[0].Unmap().Is4() {
			hosts = append(hosts, net.JoinHostPort(addr.Unmap().String(), port))
		}
	}
	return hosts, nil
}

func (r *Reader) read(ctx context.Context, s source, host string, query url.Values) (*Page, error) {
	ctx, cancel := context.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	parameters := s.url.Query()
	maps.Copy(parameters, query)
	parameters.Set("format", "json")
	target := *s.url
	target.Host, target.RawQuery = host, parameters.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, r.options.Header)
	request.Host = cmp.Or(r.options.Header.Get("Host"), s.url.Host)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
	if err != nil {
		return nil, err
	}
	page := new(Page)
	if json.Unmarshal(body, page) != nil || page.Format != pageFormat {
		return nil, errors.New("not a Spillway status page")
	}
	return page, nil
}

// plain keeps only an error's cause. That leaves out the URL, which may hold a
// token, and makes one failure read the same for every address.
func (r *Reader) plain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("timed out after %v", r.options.Timeout)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New(lookup.Err)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
