package story

import (
	"errors"
	"sync/atomic"
)

// The ways in which a Catalog fails.
var (
	ErrNoProduct = errors.New("no such product")
	ErrDown      = errors.New("the catalog's database is down")
)

// stocked is the one product that exists.
const stocked = "teapot"

// Catalog is the pretend service behind a demo's server.
type Catalog struct {
	down    atomic.Bool
	reached atomic.Int64
}

// Describe returns a product's description.
func (c *Catalog) Describe(product string) (string, error) {
	c.reached.Add(1)
	switch {
	case c.down.Load():
		return "", ErrDown
	case product != stocked:
		return "", ErrNoProduct
	}
	return "short and stout", nil
}
