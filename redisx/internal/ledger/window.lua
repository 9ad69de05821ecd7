-- A sliding window. KEYS[1] holds doubles: the total, then a time and a count
-- for each grant, oldest first. Arguments and result are as in bucket.lua. A result
-- that is short goes on with up to STEPS pairs: a wait, and the room there is after it.
local period, limit = ARGV[2] + 0, ARGV[3] + 0
local unit, want, back = ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0
local SIZE, SLOTS, STEPS = 16, 128, 16
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

local total, log, now = 0, '', clock
local state = redis.pcall('GET', KEYS[1])
if type(state) == 'string' and #state > SIZE and #state % SIZE == 8 then
  total, log = struct.unpack('<d', state), state:sub(9)
  now = math.max(clock, (struct.unpack('<d', log, #log - SIZE + 1)))
end

local function pop()
  local at, count = struct.unpack('<dd', log, #log - SIZE + 1)
  log, total = log:sub(1, -SIZE - 1), total - count
  return at, count
end

local function push(at, count)
  log, total = log .. struct.pack('<dd', at, count), total + count
end

if want == 0 then
  while back > 0 and #log > 0 do
    local at, count = pop()
    if count > back then push(at, count - back) end
    back = back - count
  end
  redis.call('SET', KEYS[1], struct.pack('<d', total) .. log, 'XX', 'KEEPTTL')
  return {0, 0, 0, 0}
end

local first = 1
while first < #log do
  local at, count = struct.unpack('<dd', log, first)
  if at + period > now then break end
  total, first = total - count, first + SIZE
end
log = log:sub(first)

local granted = math.min(want, math.floor(math.max(limit - total, 0) / unit) * unit)
if granted > 0 then
  -- A large limit merges the grants of one slot under the latest time, which
  -- bounds the log and can only make them count for longer.
  local merged, slot = 0, period / SLOTS
  if limit > SLOTS and #log > 0
      and math.floor(struct.unpack('<d', log, #log - SIZE + 1) / slot) == math.floor(now / slot) then
    merged = select(2, pop())
  end
  push(now, merged + granted)
end

local refill = #log > 0 and math.ceil(struct.unpack('<d', log) + period - clock) or 0
local result = {granted, 0, math.max(limit - total, 0), refill}
if granted < want then
  local room, stride, found = limit - total, math.ceil(#log / SIZE / STEPS) * SIZE, false
  for i = 1, #log, SIZE do
    local at, count = struct.unpack('<dd', log, i)
    local wait = math.ceil(at + period - clock)
    room = room + count
    if not found then result[2], found = wait, room >= unit end
    if (#log - SIZE + 1 - i) % stride == 0 then
      table.insert(result, wait)
      table.insert(result, room)
    end
  end
end

local ttl = (now - clock + period) / 1000 + 1000
redis.call('SET', KEYS[1], struct.pack('<d', total) .. log, 'PX', string.format('%d', ttl))
return result
