package policy

import "context"

// WithQuota registers the function behind a limit's `quota: NAME`. It gives the rate
// of one value of the limit's key, such as a tenant, from the program's own data.
// The zero Tier leaves the limit's own rate.
//
// An answer is kept across reloads, and looked up again in the background after a
// minute. Only a key's first calls wait for it, and for 50 ms at most. If lookup
// fails, the last answer holds, or else the limit's rate. The key is text from the
// wire. ctx is not the call's, and ends after 5 s.
func WithQuota(name string, lookup func(ctx context.Context, key string) (Tier, error)) Option {
	return func(o *options) {
		if o.Quotas == nil {
			o.Quotas = map[string]func(context.Context, string) (Tier, error){}
		}
		o.Quotas[name] = lookup
	}
}
