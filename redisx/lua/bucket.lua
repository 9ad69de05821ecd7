-- A token bucket. KEYS[1] holds three doubles: the tokens spent, when, and when
-- they last fitted the burst of the instance that asked.
-- ARGV: count, period in microseconds, burst, unit, want, back.
-- Returns the tokens granted, and the microseconds until the next unit.
local rate, burst = ARGV[1] / ARGV[2], ARGV[3] + 0
local unit, want = ARGV[4] + 0, ARGV[5] + 0
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

-- What was spent beyond a burst that has shrunk is forgiven, but not at once: an
-- instance with the larger one may still be running, and would spend it again.
local grace = ARGV[2] / 2

local spent, now, fitted = 0, clock, clock
local state = redis.pcall('GET', KEYS[1])
if type(state) == 'string' and #state == 24 then
  local before, at
  before, at, fitted = struct.unpack('<ddd', state)
  if want == 0 then
    -- The lender's rate may be out of date, so it moves neither time nor expiry.
    redis.call('SET', KEYS[1], struct.pack('<ddd', math.max(before - ARGV[6], 0), at, fitted), 'XX', 'KEEPTTL')
    return {0, 0}
  end
  now = math.max(clock, at)
  spent = before - (now - at) * rate
  if before > burst and now >= fitted + grace then
    spent = math.min(spent, burst - (now - math.max(fitted + grace, at)) * rate)
  end
  spent = math.max(spent, 0)
  if spent <= burst then fitted = now end
end

local granted, wait = want, 0
if spent + want > burst then
  granted = math.floor(math.max(burst - spent, 0) / unit) * unit
  local owed = math.min((spent + granted - burst) / rate, fitted + grace - now)
  wait = math.min(math.ceil(now - clock + owed + unit / rate), 1e15)
end
spent = spent + granted

-- A refusal writes too, so that a lowered rate lengthens the expiry.
if spent > 0 then
  local ttl = math.min((now - clock + spent / rate) / 1000 + 1000, 1e12)
  redis.call('SET', KEYS[1], struct.pack('<ddd', spent, now, fitted), 'PX', string.format('%d', ttl))
end
return {granted, wait}
