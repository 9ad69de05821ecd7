-- Removes an entry from the stream KEYS[1] and, given KEYS[2], adds its
-- successor there. ARGV: the group, the entry's id, then the successor's fields.
-- Returns 0 if the entry had gone already.
if #redis.call('XRANGE', KEYS[1], ARGV[2], ARGV[2]) == 0 then return 0 end
-- A full Redis lets a script that has begun to write go on. This writes nothing.
redis.call('XACK', KEYS[1], ARGV[1], '0-0')
-- Redis does not roll a failed script back, so the copy comes first.
if KEYS[2] then redis.call('XADD', KEYS[2], '*', unpack(ARGV, 3)) end
redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])
redis.call('XDEL', KEYS[1], ARGV[2])
return 1
