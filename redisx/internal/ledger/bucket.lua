-- A token bucket. KEYS[1] holds five doubles: the tokens spent, and when; then, of
-- the widest limit asked with, its burst, when it last asked, and how
-- far it had drawn the bucket down.
-- ARGV: count, period in microseconds, burst, unit, want, back.
-- Returns the tokens granted; if those are short, the microseconds until the next
-- unit; the tokens left; and the microseconds until there are more.
local rate, burst = ARGV[1] / ARGV[2], ARGV[3] + 0
local unit, want = ARGV[4] + 0, ARGV[5] + 0
local time = redis.call('TIME')
local clock = time[1] * 1e6 + time[2]

local spent, now = 0, clock
local wideBurst, wideAt, mark = 0, 0, 0
local state = redis.pcall('GET', KEYS[1])
if type(state) == 'string' and #state == 40 then
  local before, at
  before, at, wideBurst, wideAt, mark = struct.unpack('<ddddd', state)
  if want == 0 then
    -- The lender's rate may be out of date, so it moves neither time nor expiry.
    redis.call('SET', KEYS[1], struct.pack('<d', math.max(before - ARGV[6], 0)) .. state:sub(9), 'XX', 'KEEPTTL')
    return {0, 0, 0, 0}
  end
  now = math.max(clock, at)
  spent = math.max(before - (now - at) * rate, 0)
end

-- A narrower limit may spend up to the mark, so it goes on at its own rate and
-- owes nothing for the wider one. To forgive that debt at once would let an
-- instance that still has the wider limit spend it again.
local ceiling = burst
local narrower = burst < wideBurst
if narrower then
  mark = math.max(math.min(mark, spent + burst), burst)
  if now < wideAt + math.max(ARGV[2] + 0, 10e6) then
    ceiling = mark
  else
    spent, narrower = math.max(spent - (mark - burst), 0), false
  end
end

local granted, wait = want, 0
if spent + want > ceiling then
  granted = math.floor(math.max(ceiling - spent, 0) / unit) * unit
  wait = math.min(math.ceil(now - clock + (spent + granted + unit - ceiling) / rate), 1e15)
end
spent = spent + granted
if not narrower then
  wideBurst, wideAt, mark = burst, now, granted < want and burst or spent
end

-- A refusal writes too, so that a lowered rate lengthens the expiry.
if spent > 0 then
  local ttl = math.min((now - clock + spent / rate) / 1000 + 1000, 1e12)
  local value = struct.pack('<ddddd', spent, now, wideBurst, wideAt, mark)
  redis.call('SET', KEYS[1], value, 'PX', string.format('%d', ttl))
end
local left = math.max(math.floor(ceiling - spent), 0)
return {granted, wait, left, math.min(math.ceil((spent + left + 1 - ceiling) / rate), 1e15)}
