package otelx

import (
	"sync"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/policy"
)

// maxCachedLabels bounds the cache, which would otherwise keep every route
// that an engine has ever dropped.
const maxCachedLabels = 16384

// labelKey is a route and at most one more attribute.
type labelKey struct {
	route *policy.Route
	key   attribute.Key
	value string
}

// labels holds the options for one labelKey as the slices that the API takes,
// since building either a set or a variadic slice allocates.
type labels struct {
	add []metric.AddOption
	// record leaves out the extra attribute: a histogram is many series already.
	record []metric.RecordOption
	start  func() []trace.SpanStartOption
}

type labelCache struct {
	entries *xsync.Map[labelKey, *labels]
}

func newLabelCache() labelCache {
	return labelCache{xsync.NewMap[labelKey, *labels]()}
}

func (c labelCache) route(route *policy.Route) *labels { return c.with(route, "", "") }

func (c labelCache) with(route *policy.Route, key attribute.Key, value string) *labels {
	k := labelKey{route, key, value}
	if l, ok := c.entries.Load(k); ok {
		return l
	}
	// The counts live in the SDK, so forgetting costs only the rebuilding.
	if c.entries.Size() >= maxCachedLabels {
		c.entries.Clear()
	}
	l := newLabels(k)
	c.entries.Store(k, l)
	return l
}

func newLabels(k labelKey) *labels {
	var extra []attribute.KeyValue
	if k.key != "" {
		extra = append(extra, k.key.String(k.value))
	}
	return &labels{
		add:    []metric.AddOption{metric.WithAttributeSet(attribute.NewSet(append(routeAttributes(k.route), extra...)...))},
		record: []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(routeAttributes(k.route)...))},
		start: sync.OnceValue(func() []trace.SpanStartOption {
			return []trace.SpanStartOption{trace.WithAttributes(append(spanAttributes(k.route), extra...)...)}
		}),
	}
}
