package command

import "github.com/redis/go-redis/v9"

// Once returns a command that the client does not send again after an error, and
// that leaves its result in c. It reports false, and returns c, for a type whose
// reply the client may have to put together from several nodes.
func Once(c redis.Cmder) (redis.Cmder, bool) {
	switch c := c.(type) {
	// A cluster client sets the value of these by the methods of their own types.
	case *redis.Cmd:
		return onceAny{c}, true
	case *redis.BoolCmd:
		return onceBool{c}, true
	case *redis.BoolSliceCmd:
		return onceBools{c}, true
	case *redis.IntCmd:
		return onceInt{c}, true
	case *redis.SliceCmd:
		return onceSlice{c}, true
	case *redis.StringCmd:
		return onceString{c}, true
	case *redis.StringSliceCmd:
		return onceStrings{c}, true
	case *redis.StatusCmd:
		if c.Name() == "multi" {
			return c, true // The client needs its type, and the rest of the transaction is marked.
		}
		return onceStatus{c}, true
	// These go to the one node that has their key.
	case *redis.DurationCmd, *redis.FloatCmd, *redis.FloatSliceCmd, *redis.IntSliceCmd, *redis.IntPointerSliceCmd,
		*redis.JSONCmd, *redis.KeyValuesCmd, *redis.MapStringStringCmd, *redis.XAutoClaimCmd, *redis.XAutoClaimJustIDCmd,
		*redis.XMessageSliceCmd, *redis.XStreamSliceCmd, *redis.ZSliceCmd, *redis.ZSliceWithKeyCmd:
		return once{c}, true
	}
	return c, c.NoRetry()
}

type (
	once        struct{ redis.Cmder }
	onceAny     struct{ *redis.Cmd }
	onceBool    struct{ *redis.BoolCmd }
	onceBools   struct{ *redis.BoolSliceCmd }
	onceInt     struct{ *redis.IntCmd }
	onceSlice   struct{ *redis.SliceCmd }
	onceStatus  struct{ *redis.StatusCmd }
	onceString  struct{ *redis.StringCmd }
	onceStrings struct{ *redis.StringSliceCmd }
)

func (once) NoRetry() bool        { return true }
func (onceAny) NoRetry() bool     { return true }
func (onceBool) NoRetry() bool    { return true }
func (onceBools) NoRetry() bool   { return true }
func (onceInt) NoRetry() bool     { return true }
func (onceSlice) NoRetry() bool   { return true }
func (onceStatus) NoRetry() bool  { return true }
func (onceString) NoRetry() bool  { return true }
func (onceStrings) NoRetry() bool { return true }
