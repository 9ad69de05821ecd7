-- A token bucket. KEYS[1] holds two doubles: the tokens spent, and when.
-- ARGV: count, period in microseconds, burst, unit, want, back.
-- Returns the tokens granted, and the microseconds until the next unit.
local rate, burst = ARGV[1] / ARGV[2], ARGV[3] + 0
local unit, want = ARGV[4] + 0, ARGV[5] + 0
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

local spent, now = 0, clock
local state = redis.pcall('GET', KEYS[1])
if type(state) == 'string' and #state == 16 then
  local before, at = struct.unpack('<dd', state)
  if want == 0 then
    -- The lender's rate may be out of date, so it moves neither time nor expiry.
    redis.call('SET', KEYS[1], struct.pack('<dd', math.max(before - ARGV[6], 0), at), 'XX', 'KEEPTTL')
    return {0, 0}
  end
  now = math.max(clock, at)
  spent = math.max(math.min(before, burst) - (now - at) * rate, 0)
end

local granted, wait = want, 0
if spent + want > burst then
  granted = math.floor((burst - spent) / unit) * unit
  wait = math.min(math.ceil(now - clock + (spent + granted + unit - burst) / rate), 1e15)
end
spent = spent + granted

-- A refusal writes too, so that a lowered rate lengthens the expiry.
if spent > 0 then
  local ttl = math.min((now - clock + spent / rate) / 1000 + 1000, 1e12)
  redis.call('SET', KEYS[1], struct.pack('<dd', spent, now), 'PX', string.format('%d', ttl))
end
return {granted, wait}
