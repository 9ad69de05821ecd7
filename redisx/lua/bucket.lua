-- A token bucket. KEYS[1] holds five doubles: the tokens spent, and when; the
-- widest burst asked with, and when last; and when a narrower first was, or 0.
-- ARGV: count, period in microseconds, burst, unit, want, back.
-- Returns the tokens granted, and the microseconds until the next unit.
local rate, burst = ARGV[1] / ARGV[2], ARGV[3] + 0
local unit, want = ARGV[4] + 0, ARGV[5] + 0
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

-- What was spent beyond a burst that has shrunk is forgiven, but not at once: an
-- instance with the wider one may still be running, and would spend it again.
local grace, STILL_RUNNING = ARGV[2] / 2, 10e6

local spent, now, widest, wideAt, narrowAt = 0, clock, burst, clock, 0
local state = redis.pcall('GET', KEYS[1])
if type(state) == 'string' and #state == 40 then
  local before, at
  before, at, widest, wideAt, narrowAt = struct.unpack('<ddddd', state)
  if want == 0 then
    -- The lender's rate may be out of date, so it moves neither time nor expiry.
    redis.call('SET', KEYS[1], struct.pack('<d', math.max(before - ARGV[6], 0)) .. state:sub(9), 'XX', 'KEEPTTL')
    return {0, 0}
  end
  now = math.max(clock, at)
  spent = math.max(before - (now - at) * rate, 0)
  if burst == widest then
    wideAt = now
  elseif burst > widest or now >= wideAt + grace then
    if burst < widest then
      spent = math.min(spent, math.max(burst - (now - math.max(wideAt + grace, at)) * rate, 0))
    end
    widest, wideAt, narrowAt = burst, now, 0
  elseif narrowAt == 0 then
    narrowAt = now
  elseif wideAt > narrowAt and now - wideAt < STILL_RUNNING then
    -- The instances disagree. Judged by its own burst, this one would get nothing.
    burst = widest
  end
end

local granted, wait = want, 0
if spent + want > burst then
  granted = math.floor(math.max(burst - spent, 0) / unit) * unit
  local owed = math.min((spent + granted - burst) / rate, wideAt + grace - now)
  wait = math.min(math.ceil(now - clock + owed + unit / rate), 1e15)
end
spent = spent + granted

-- A refusal writes too, so that a lowered rate lengthens the expiry.
if spent > 0 then
  local ttl = math.min((now - clock + spent / rate) / 1000 + 1000, 1e12)
  redis.call('SET', KEYS[1], struct.pack('<ddddd', spent, now, widest, wideAt, narrowAt), 'PX', string.format('%d', ttl))
end
return {granted, wait}
