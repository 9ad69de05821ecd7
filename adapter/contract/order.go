package contract

// Fielder is a Queuer whose requests are not JSON, for `order: field:NAME`.
type Fielder[Q any] interface {
	// Field returns the value that path leads to, as text, or "" if there is none.
	Field(request Q, path []string) string
}

// Orderer is a Queuer whose callers can name the resource that a request changes.
type Orderer[Q any] interface {
	// Order returns that name, or "".
	Order(request Q) string
}
