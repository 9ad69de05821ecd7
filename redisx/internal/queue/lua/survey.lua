-- Describes a queue. ARGV: the most lines to list. Returns the time, whether some
-- entries have no index, the settings that the server needs, and the lines.
local held, from = {}, '-'
while #held < ARGV[1] + 0 do
  local member = redis.call('ZRANGE', lines, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  if not member then break end
  table.insert(held, member:match('%S+'))
  from = '[' .. held[#held] .. '!'
end
return {now, hasUnindexed(), needs(), held}
