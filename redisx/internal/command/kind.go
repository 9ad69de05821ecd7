// Package command knows what go-redis's commands do, and how to send them so that
// the client neither repeats them nor keeps their caller waiting.
package command

import (
	"strings"

	"github.com/redis/go-redis/v9"
)

// Kind says how a command may be treated. A pipeline is of the highest kind in it.
type Kind int

// The kinds of command.
const (
	// Session sets a connection up or tidies it. To refuse it would leave the
	// connection in a state that its next user does not expect.
	Session Kind = iota + 1
	// Read changes nothing, and may be sent again.
	Read
	// Write is any command that is not known to be of another kind.
	Write
	// Blocking waits for as long as its caller asked.
	Blocking
)

var kinds = map[string]Kind{}

func init() {
	for kind, names := range map[Kind]string{
		Session: `asking auth client discard exec hello multi quit readonly readwrite reset select unwatch`,
		Blocking: `blmove blmovem blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin migrate monitor
			psubscribe ssubscribe subscribe wait waitaof`,
		Read: `bitcount bitfield_ro bitpos dbsize dump echo eval_ro evalsha_ro exists expiretime fcall_ro
			geodist geohash geopos georadius_ro georadiusbymember_ro geosearch get getbit getrange
			hexists hexpiretime hget hgetall hkeys hlen hmget hpexpiretime hpttl hrandfield hscan hstrlen httl hvals
			info keys lcs lindex llen lpos lrange mget object pexpiretime pfcount ping pttl randomkey
			scan scard sdiff sinter sintercard sismember smembers smismember sort_ro srandmember sscan strlen sunion
			time ttl type xinfo xlen xpending xrange xread xrevrange
			zcard zcount zdiff zinter zintercard zlexcount zmscore zrandmember zrange zrangebylex zrangebyscore
			zrank zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion
			bf.exists bf.mexists ft.search json.get json.mget json.type ts.get ts.range ts.revrange`,
	} {
		for name := range strings.FieldsSeq(names) {
			kinds[name] = kind
		}
	}
}

// KindOf returns the kind of one command, or of a pipeline.
func KindOf(commands []redis.Cmder) Kind {
	highest, last := Session, ""
	for _, c := range commands {
		name := c.Name()
		switch name {
		case "xread", "xreadgroup", "ts.read":
			if asksToBlock(c.Args()) {
				return Blocking
			}
		case last:
			continue
		}
		kind, known := kinds[name]
		if !known {
			kind = Write
		}
		highest, last = max(highest, kind), name
	}
	return highest
}

// asksToBlock looks for the option BLOCK, before the names of streams.
func asksToBlock(args []any) bool {
	const wordsOfGroup = 2
	for i := 1; i < len(args); i++ {
		word, _ := args[i].(string)
		switch strings.ToLower(word) {
		case "block":
			return true
		case "streams":
			return false
		case "group":
			i += wordsOfGroup
		}
	}
	return false
}

// Key returns the first key of a command, where most have it.
func Key(c redis.Cmder) (string, bool) {
	const afterName, afterScript = 1, 3
	at := afterName
	if strings.HasPrefix(c.Name(), "eval") || strings.HasPrefix(c.Name(), "fcall") {
		at = afterScript
	}
	if at >= len(c.Args()) {
		return "", false
	}
	key, ok := c.Args()[at].(string)
	return key, ok
}
