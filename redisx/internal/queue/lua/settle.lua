-- Records what became of a claimed call. ARGV: its id, the claim, the outcome, how
-- long until the call is due again, how long the dependency asked to be left alone,
-- a random fraction, then a dead letter's fields. Returns 0 if the claim has passed
-- to another worker, 2 if the dependency has just begun to fail, and otherwise 1.
local MIN_BACKOFF, MAX_BACKOFF = 50, 5000
-- A call's first failure may yet be its own.
local MAX_FIRST_BACKOFF = 500
-- Calls that are set aside count as a dependency apart, and so hold up no others.
local ASIDE = '+'
local outcome, wait, pushback, random = ARGV[3], ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0

local c = load(ARGV[1])
if not c or c.claim ~= ARGV[2] + 0 then return 0 end
writeThoughFull()
local dependency = c.dependency
local b = loadBackoff(dependency)
local began = outcome == 'away' and not b

if outcome == 'delivered' then
  b = nil
  redis.call('HDEL', backoffs, dependency)
  remove(c)
elseif outcome == 'dead' then
  -- Redis does not roll a failed script back, so the copy comes first.
  redis.call('XADD', dead, '*', unpack(ARGV, 7))
  remove(c)
else
  unschedule(c)
  if outcome == 'away' or outcome == 'aside' then
    c.attempts = c.attempts + 1
    b = b or {delay = 0, retryAt = 0}
  end
  if outcome == 'aside' then
    c.asides = c.asides + 1
    if c.asides == 1 then c.dependency = dependency .. ASIDE end
    b.delay, b.retryAt = MIN_BACKOFF, math.max(b.retryAt, now) + MIN_BACKOFF
  elseif outcome == 'away' then
    -- Calls that were under way together count as one failure.
    if now >= b.retryAt then
      b.delay = math.min(math.max(2 * b.delay, MIN_BACKOFF), c.attempts == 1 and MAX_FIRST_BACKOFF or MAX_BACKOFF)
      b.retryAt = now + math.ceil(b.delay * (1 - random / 2))
    end
    -- One is added because now is rounded down.
    b.retryAt = math.max(b.retryAt, now + pushback + 1)
  end
  schedule(c, now + wait)
end

if b and outcome ~= 'working' then
  b.probeUntil = 0
  saveBackoff(dependency, b)
end
reschedule(dependency)
if c.dependency ~= dependency then reschedule(c.dependency) end
return began and 2 or 1
