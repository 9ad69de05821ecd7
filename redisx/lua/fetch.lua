-- Hands a worker entries of the stream KEYS[1]: abandoned ones, then new ones.
-- ARGV: the group, the most entries, and the idle milliseconds that mean abandoned.
-- All workers are one consumer, so that dead ones leave nothing behind.
local group, count = ARGV[1], tonumber(ARGV[2])
if redis.call('XLEN', KEYS[1]) == 0 then return {} end

local claimed = redis.pcall('XAUTOCLAIM', KEYS[1], group, group, ARGV[3], '0-0', 'COUNT', count)
if claimed.err then
  if not claimed.err:find('NOGROUP') then return claimed end
  redis.call('XGROUP', 'CREATE', KEYS[1], group, '0')
end

local entries = claimed[2] or {}
if #entries < count then
  local read = redis.call('XREADGROUP', 'GROUP', group, group, 'COUNT', count - #entries, 'STREAMS', KEYS[1], '>')
  for _, entry in ipairs(read and read[1][2] or {}) do table.insert(entries, entry) end
end
return entries
