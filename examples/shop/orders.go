package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// order says only what is so. It is confirmed once it has today's price, and
// its points are credited once the loyalty service has said that they are.
type order struct {
	ID      string      `json:"id"`
	Product string      `json:"product"`
	Status  orderStatus `json:"status"`
	// Cents is set once the order is confirmed.
	Cents int `json:"cents,omitempty"`
	// PointsPending says that the shop will go on trying to credit them.
	PointsPending bool `json:"points_pending"`
}

type orderStatus string

const (
	received  orderStatus = "received"
	confirmed orderStatus = "confirmed"
	// cancelled is a received order whose product proved not to exist.
	cancelled orderStatus = "cancelled"
)

// placeOrder answers 201 for an order that is complete, and 202 for one that
// finishOrders will complete. After any other answer there is no order.
func (s *storefront) placeOrder(w http.ResponseWriter, r *http.Request) {
	var wanted struct{ Product string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<10)).Decode(&wanted); err != nil || wanted.Product == "" {
		http.Error(w, `Send {"product": "7"}.`, http.StatusBadRequest)
		return
	}
	o := order{ID: rand.Text(), Product: wanted.Product, Status: received, PointsPending: true}
	if err := s.advance(r.Context(), &o); err != nil {
		writeError(w, err)
		return
	}
	s.orders.save(o)
	w.Header().Set("Location", "/orders/"+o.ID)
	if !o.PointsPending {
		writeJSON(w, http.StatusCreated, o)
		return
	}
	w.Header().Set("X-Fallback", "static") // Spillway
	writeJSON(w, http.StatusAccepted, o)
}

// advance takes an order as far as the catalog and the loyalty service allow.
func (s *storefront) advance(ctx context.Context, o *order) error {
	if o.Status == received {
		quote, err := s.catalog.call(ctx, methodQuote, o.Product)
		price, priced := quote.GetFields()["cents"]
		if err != nil || !priced {
			return err
		}
		o.Status, o.Cents = confirmed, int(price.GetNumberValue())
	}
	// A PUT under the order's id credits once, however often it is sent.
	var answer struct{ Credited bool }
	_, err := fetchJSON(ctx, s.loyalty, http.MethodPut, "http://"+loyaltyHost+"/credits/"+o.ID, &answer)
	o.PointsPending = !answer.Credited
	return err
}

// finishOrders completes pending orders until ctx ends, at a pace that a
// dependency which has just come back can take.
func (s *storefront) finishOrders(ctx context.Context, every time.Duration) {
	for ticks := time.Tick(every); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if o, ok := s.orders.nextPending(); ok {
			// After any other error the order stays pending.
			if err := s.advance(ctx, &o); status.Code(err) == codes.NotFound {
				o.Status, o.PointsPending = cancelled, false
			}
			s.orders.save(o)
		}
	}
}

func (s *storefront) showOrder(w http.ResponseWriter, r *http.Request) {
	if o, ok := s.orders.find(r.PathValue("id")); ok {
		writeJSON(w, http.StatusOK, o)
		return
	}
	http.Error(w, "There is no such order.", http.StatusNotFound)
}

// orderBook is the storefront's own record, kept in memory for the example.
type orderBook struct {
	mu      sync.Mutex
	byID    map[string]order
	pending []string
}

func (b *orderBook) save(o order) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byID == nil {
		b.byID = map[string]order{}
	}
	b.byID[o.ID] = o
	if o.PointsPending {
		b.pending = append(b.pending, o.ID)
	}
}

func (b *orderBook) find(id string) (order, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o, ok := b.byID[id]
	return o, ok
}

// nextPending takes the order that has waited longest. Saving puts it back.
func (b *orderBook) nextPending() (order, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.pending) == 0 {
		return order{}, false
	}
	id := b.pending[0]
	b.pending = b.pending[1:]
	return b.byID[id], true
}
