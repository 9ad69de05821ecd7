package redisx

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

var (
	queueKey = regexp.MustCompile(`^queue:\{([^:]*):([^:]*)\}:(?:calls|dead)$`)
	globChar = regexp.MustCompile(`[\\*?\[\]]`)
)

// QueueStatus is the length of one queue.
type QueueStatus struct {
	Service string `json:"service"`
	Queue   string `json:"queue"`
	// Waiting counts the calls not yet delivered, those under way included.
	Waiting int `json:"waiting"`
	Dead    int `json:"dead"`
}

// Status returns the length of a queue. One that was never used is empty.
func (s *Spool) Status(ctx context.Context, service, queue string) (QueueStatus, error) {
	waiting, dead, err := s.open(service, queue).Len(ctx)
	if err != nil {
		return QueueStatus{}, err
	}
	return QueueStatus{Service: service, Queue: queue, Waiting: waiting, Dead: dead}, nil
}

// Queues lists, by name, every queue that has been used. It scans all of
// Redis's keys, under the client's own timeouts, so prefer Status for monitoring.
func (s *Spool) Queues(ctx context.Context) ([]QueueStatus, error) {
	keys, err := s.queueKeys(ctx)
	if err != nil {
		return nil, fmt.Errorf("redisx: listing queues: %w", err)
	}
	queues := []QueueStatus{}
	for _, key := range keys {
		names := queueKey.FindStringSubmatch(strings.TrimPrefix(key, s.options.prefix))
		if names == nil {
			continue
		}
		service, serviceErr := url.QueryUnescape(names[1])
		queue, queueErr := url.QueryUnescape(names[2])
		if serviceErr != nil || queueErr != nil {
			continue
		}
		status, err := s.Status(ctx, service, queue)
		if err != nil {
			return nil, err
		}
		queues = append(queues, status)
	}
	byName := func(a, b QueueStatus) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Queue, b.Queue))
	}
	slices.SortFunc(queues, byName)
	return slices.CompactFunc(queues, func(a, b QueueStatus) bool { return byName(a, b) == 0 }), nil
}

func (s *Spool) queueKeys(ctx context.Context) ([]string, error) {
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok {
		return s.scan(ctx, s.client)
	}
	var mu sync.Mutex
	var keys []string
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		found, err := s.scan(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		keys = append(keys, found...)
		return err
	})
	return keys, err
}

func (s *Spool) scan(ctx context.Context, node redis.Cmdable) ([]string, error) {
	pattern := globChar.ReplaceAllString(s.options.prefix, `\$0`) + "queue:*"
	found := node.ScanType(ctx, 0, pattern, 1000, "stream").Iterator()
	keys := slices.Collect(found.Vals(ctx))
	return keys, found.Err()
}
