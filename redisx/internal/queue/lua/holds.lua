-- Returns 1 if the set of lines KEYS[1] has a call in the line ARGV[1]. As a
-- script, it is never answered by a replica, which may be behind.
return #redis.call('ZRANGE', KEYS[1], '[' .. ARGV[1] .. ' ', '(' .. ARGV[1] .. '!', 'BYLEX', 'LIMIT', 0, 1)
