-- Sets an entry of the stream KEYS[1] aside. It stays where it is, and the sorted
-- set KEYS[2] says when it is due. ARGV: the group, the entry's id, how many times
-- in a row it has been set aside, and the milliseconds to wait.
if #redis.call('XRANGE', KEYS[1], ARGV[2], ARGV[2]) == 0 then return 0 end
redis.call('XACK', KEYS[1], ARGV[1], '0-0') -- as in move.lua
local time = redis.call('TIME')
redis.call('ZADD', KEYS[2], time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[4], ARGV[2] .. ' ' .. ARGV[3])
return redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])
