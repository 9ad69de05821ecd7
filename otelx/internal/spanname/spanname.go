// Package spanname names the spans that otelx makes and its sampler looks for.
package spanname

// These spans are rare, and each one matters.
const (
	Trip          = "spillway.trip"
	Recover       = "spillway.recover"
	Eject         = "spillway.eject"
	Restore       = "spillway.restore"
	StoreFallback = "spillway.store.fallback"
	StoreRecover  = "spillway.store.recover"
)

// These spans can come once for every call.
const (
	Reject   = "spillway.reject"
	Fallback = "spillway.fallback"
	Fault    = "spillway.fault"
)
