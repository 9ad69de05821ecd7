package engine

import "github.com/spillway/spillway/internal/concurrency"

// placeHolder is an openCall of any type.
type placeHolder interface{ place() *concurrency.Bulkhead }

func (o *openCall[Q, A]) place() *concurrency.Bulkhead { return o.attempt.permit.bulkhead }

// sharesPlaceIn reports whether the call is part of one that holds a place in b.
// If it needed another, a bulkhead full of transactions would refuse all their statements.
func (c *callState) sharesPlaceIn(b *concurrency.Bulkhead) bool {
	holder, ok := c.call.Within.(placeHolder)
	return ok && holder.place() == b
}
