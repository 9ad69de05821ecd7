package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/spillway/spillway/redisx"
)

type queueCommand struct {
	Status  queueStatusCommand  `cmd:"" help:"Count the waiting calls and dead letters of every queue."`
	List    queueListCommand    `cmd:"" help:"List a queue's dead letters."`
	Replay  queueReplayCommand  `cmd:"" help:"Put dead letters back in their queue. Each lands after the writes made since it died."`
	Discard queueDiscardCommand `cmd:"" help:"Delete dead letters for good."`
}

// redisFlags says where the queues are.
type redisFlags struct {
	Redis   string `required:"" env:"SPILLWAY_REDIS" placeholder:"URL" help:"redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS. For Sentinel, give a sentinel's address and ?master_name=NAME."`
	Cluster bool   `help:"The URL names a node of a Redis Cluster."`
	Prefix  string `default:"spillway:" help:"What the program gave to redisx.WithPrefix."`
}

func (f redisFlags) client() (redis.UniversalClient, error) {
	address, err := url.Parse(f.Redis)
	if err != nil || !strings.Contains(f.Redis, "://") {
		// The parser's error would repeat the password.
		return nil, errors.New("want a URL such as redis://HOST:6379")
	}
	switch {
	case f.Cluster:
		options, err := redis.ParseClusterURL(f.Redis)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(options), nil
	case address.Query().Has("master_name"):
		options, err := redis.ParseFailoverURL(f.Redis)
		if err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(options), nil
	}
	options, err := redis.ParseURL(f.Redis)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

// silenceRedis stops the client from logging each failure that it also returns.
var silenceRedis = sync.OnceFunc(logging.Disable)

func (f redisFlags) withSpool(ctx context.Context, use func(*redisx.Spool) error) error {
	silenceRedis()
	client, err := f.client()
	if err != nil {
		return fmt.Errorf("--redis: %w", err)
	}
	defer client.Close()
	// One node's keys would pass for all of a cluster's. Any other server
	// answers this with an error.
	if !f.Cluster && client.ClusterMyID(ctx).Err() == nil {
		return errors.New("--redis names a node of a Redis Cluster: add --cluster")
	}
	return use(redisx.NewSpool(client, redisx.WithPrefix(f.Prefix), redisx.WithTimeout(10*time.Second)))
}

type queueStatusCommand struct {
	redisFlags
	jsonFlag
}

func (c *queueStatusCommand) Run(ctx context.Context, con *console) error {
	return c.withSpool(ctx, func(spool *redisx.Spool) error {
		queues, err := spool.Queues(ctx)
		if err != nil {
			return err
		}
		rows := [][]string{{"SERVICE", "QUEUE", "WAITING", "DEAD"}}
		for _, q := range queues {
			rows = append(rows, []string{q.Service, q.Queue, strconv.Itoa(q.Waiting), strconv.Itoa(q.Dead)})
		}
		return c.report(con, queues, func(w io.Writer) { printQueueTable(w, rows, "No queue has been used.") })
	})
}

// queueArgs names one queue.
type queueArgs struct {
	redisFlags
	jsonFlag
	Service string `arg:"" help:"The policy's service, or an empty argument if it names none."`
	Queue   string `arg:"" help:"The queue's name, which defaults to its rule's."`
}

// withQueue refuses a queue that was never used: a mistyped name would
// otherwise pass for one with no dead letters.
func (a queueArgs) withQueue(ctx context.Context, use func(*redisx.Spool) error) error {
	return a.withSpool(ctx, func(spool *redisx.Spool) error {
		status, err := spool.Status(ctx, a.Service, a.Queue)
		if err != nil {
			return err
		}
		if status.Dead == 0 {
			queues, err := spool.Queues(ctx)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(queues, func(q redisx.QueueStatus) bool { return q.Service == a.Service && q.Queue == a.Queue }) {
				return fmt.Errorf("service %q has no queue %q: `spillway queue status` lists them", a.Service, a.Queue)
			}
		}
		return use(spool)
	})
}

type queueListCommand struct {
	queueArgs
	Limit uint `default:"1000" help:"List at most this many, oldest first; 0 lists all."`
}

// deadLetterReport is a dead letter in --json. Its body is in base64.
type deadLetterReport struct {
	ID       string              `json:"id"`
	Died     time.Time           `json:"died"`
	Reason   string              `json:"reason"`
	Attempts int                 `json:"attempts"`
	Key      string              `json:"key,omitempty"`
	Protocol string              `json:"protocol,omitempty"`
	Method   string              `json:"method,omitempty"`
	Target   string              `json:"target,omitempty"`
	Queued   time.Time           `json:"queued,omitzero"`
	Header   map[string][]string `json:"header,omitempty"`
	Body     []byte              `json:"body,omitempty"`
}

func (c *queueListCommand) Run(ctx context.Context, con *console) error {
	return c.withQueue(ctx, func(spool *redisx.Spool) error {
		letters := []deadLetterReport{}
		rows := [][]string{{"ID", "DIED", "ATTEMPTS", "CALL", "KEY", "REASON"}}
		for letter, err := range spool.DeadLetters(ctx, c.Service, c.Queue) {
			if err != nil {
				return err
			}
			if c.Limit > 0 && uint(len(letters)) == c.Limit {
				fmt.Fprintf(con.err, "There are more than these %d: raise --limit.\n", c.Limit)
				break
			}
			r := deadLetterReport{ID: letter.ID, Died: letter.Died, Reason: letter.Reason, Attempts: letter.Attempts}
			if call := letter.Call; call != nil {
				r.Key, r.Protocol, r.Method, r.Target = call.Key, string(call.Protocol), call.Method, call.Target
				r.Queued, r.Header, r.Body = call.Queued, call.Header, call.Body
			}
			letters = append(letters, r)
			path, _, _ := strings.Cut(r.Target, "?")
			rows = append(rows, []string{
				r.ID, r.Died.Format(time.RFC3339), strconv.Itoa(r.Attempts), strings.TrimSpace(r.Method + " " + path), r.Key, r.Reason,
			})
		}
		return c.report(con, letters, func(w io.Writer) { printQueueTable(w, rows, "No dead letters.") })
	})
}

// deadLetterArgs picks dead letters.
type deadLetterArgs struct {
	queueArgs
	IDs []string `arg:"" optional:"" name:"id" help:"IDs from 'spillway queue list'."`
	All bool     `help:"Take every dead letter of the queue."`
}

type queueReplayCommand struct{ deadLetterArgs }

func (c *queueReplayCommand) Run(ctx context.Context, con *console) error {
	return c.apply(ctx, con, "replayed", (*redisx.Spool).Replay)
}

type queueDiscardCommand struct{ deadLetterArgs }

func (c *queueDiscardCommand) Run(ctx context.Context, con *console) error {
	return c.apply(ctx, con, "discarded", (*redisx.Spool).Discard)
}

// apply acts on the chosen letters up to the first error, and reports those done.
func (a deadLetterArgs) apply(ctx context.Context, con *console, verb string,
	act func(spool *redisx.Spool, ctx context.Context, service, queue, id string) error,
) error {
	if a.All == (len(a.IDs) > 0) {
		return errors.New("give either the IDs of dead letters or --all")
	}
	return a.withQueue(ctx, func(spool *redisx.Spool) error {
		ids, err := a.chosen(ctx, spool)
		if err != nil {
			return err
		}
		done := []string{}
		for _, id := range ids {
			err = act(spool, ctx, a.Service, a.Queue, id)
			if err != nil {
				break
			}
			done = append(done, id)
		}
		return errors.Join(err, a.report(con, map[string][]string{verb: done}, func(w io.Writer) {
			fmt.Fprintf(w, "%d of %d %s.\n", len(done), len(ids), verb)
		}))
	})
}

func (a deadLetterArgs) chosen(ctx context.Context, spool *redisx.Spool) (ids []string, err error) {
	if !a.All {
		return a.IDs, nil
	}
	for letter, err := range spool.DeadLetters(ctx, a.Service, a.Queue) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, letter.ID)
	}
	return ids, nil
}

// printQueueTable prints rows under their heading. Cells hold callers' text, so
// one that could steer a terminal is quoted.
func printQueueTable(w io.Writer, rows [][]string, empty string) {
	if len(rows) == 1 {
		fmt.Fprintln(w, empty)
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if cell == "" || strings.ContainsFunc(cell, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
				row[i] = strconv.Quote(cell)
			}
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // As with Fprintln, a closed output has nobody to tell.
}
