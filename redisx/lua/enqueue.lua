-- Adds an entry to the stream KEYS[1], unless it is full.
-- ARGV: the limit, then the entry's fields. Returns 1 if it was added.
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call('XADD', KEYS[1], '*', unpack(ARGV, 2))
return 1
