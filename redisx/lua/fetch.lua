-- Hands a worker entries of the stream KEYS[1]: abandoned ones, then those set
-- aside in KEYS[2] that are due, then new ones. ARGV: the group, the most entries,
-- the idle milliseconds that mean abandoned, and the most that were set aside.
-- All workers are one consumer, so that dead ones leave nothing behind.
local group, count = ARGV[1], tonumber(ARGV[2])
if redis.call('XLEN', KEYS[1]) == 0 then return {} end

local claimed = redis.pcall('XAUTOCLAIM', KEYS[1], group, group, ARGV[3], '0-0', 'COUNT', count)
if claimed.err then
  if not claimed.err:find('NOGROUP') then return claimed end
  redis.call('XGROUP', 'CREATE', KEYS[1], group, '0')
end

local entries = claimed[2] or {}
local revisits = math.min(tonumber(ARGV[4]), count - #entries)
if revisits > 0 then
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  for _, due in ipairs(redis.call('ZRANGE', KEYS[2], 0, now, 'BYSCORE', 'LIMIT', 0, revisits)) do
    local id, times = due:match('(%S+) (%d+)')
    local entry = redis.call('XCLAIM', KEYS[1], group, group, 0, id, 'FORCE')[1]
    if entry then table.insert(entries, {entry[1], entry[2], tonumber(times)}) end
    redis.call('ZREM', KEYS[2], due)
  end
end
if #entries < count then
  local read = redis.call('XREADGROUP', 'GROUP', group, group, 'COUNT', count - #entries, 'STREAMS', KEYS[1], '>')
  for _, entry in ipairs(read and read[1][2] or {}) do table.insert(entries, entry) end
end
return entries
