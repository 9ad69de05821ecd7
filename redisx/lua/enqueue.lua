-- Adds an entry to the stream KEYS[1], unless it and its dead letters in KEYS[2]
-- are at the limit. ARGV: the limit, then the entry's fields.
-- Returns -1 if it was added, and otherwise the number of dead letters.
local dead = redis.call('XLEN', KEYS[2])
if redis.call('XLEN', KEYS[1]) + dead >= tonumber(ARGV[1]) then return dead end
redis.call('XADD', KEYS[1], '*', unpack(ARGV, 2))
return -1
