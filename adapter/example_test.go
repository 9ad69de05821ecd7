package adapter_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/spillway/spillway/adapter"
	"github.com/spillway/spillway/classify"
	"github.com/spillway/spillway/policy"
)

type message struct{ topic, body string }

// broker stands for a message queue's client. It drops its first message.
type broker struct {
	messages []message
	warm     bool
}

// Send makes broker an adapter.Transport. It makes one attempt, and reports on it.
func (b *broker) Send(_ context.Context, m message, _ adapter.Attempt) adapter.Reply[int] {
	if !b.warm {
		b.warm = true
		err := errors.New("connection reset")
		return adapter.Reply[int]{Err: err, Result: classify.Error(err)}
	}
	b.messages = append(b.messages, m)
	return adapter.Reply[int]{Answer: len(b.messages)}
}

func produce(ctx context.Context, engine *policy.Engine, b *broker, m message) (offset int, err error) {
	reply := adapter.Send(ctx, engine, &adapter.Call{Method: "produce." + m.topic}, m, b)
	return reply.Answer, reply.Err
}

func consume(ctx context.Context, engine *policy.Engine, m message, handle func(context.Context, message) error) error {
	ctx, admission, refusal := adapter.Admit(ctx, engine, &adapter.Call{Method: "consume." + m.topic})
	if refusal.Rejection != nil {
		return refusal.Rejection // Leave the message for redelivery, after RetryAfter.
	}
	result := classify.Panicked
	defer func() { admission.Done(result) }()
	err := handle(ctx, m)
	result = classify.Error(err)
	return err
}

// A producer that retries, and a consumer under a rate limit.
func Example() {
	cfg, err := policy.Parse([]byte(`
inbound:
  rules: [{func: consume.*, limits: [{rate: 1/m}]}]
outbound:
  rules: [{func: produce.*, idempotent: true}]`))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := policy.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	ctx, b := context.Background(), new(broker)
	for _, body := range []string{"first", "second"} {
		fmt.Println(produce(ctx, engine, b, message{"orders", body}))
	}
	for _, m := range b.messages {
		fmt.Println(m.body, consume(ctx, engine, m, func(context.Context, message) error { return nil }))
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
	// first <nil>
	// second spillway: call rejected: rate_limited (rule consume.*)
}
