-- Hands a worker calls that are due. To claim a call is to make it due later, so
-- one whose worker dies comes back by itself. ARGV: the most calls, and how long
-- a claim lasts. Returns the time until the next turn or -1, whether some entries
-- have no index, and for each call its id, fields, claim, attempts and asides.
local LONGEST_PROBE = 5000
local most, claimFor = ARGV[1] + 0, ARGV[2] + 0
local claimed = {}

local function claim(member)
  redis.call('ZREM', due, member)
  local c = load(idOf(member))
  -- An adopted call may have come in ahead of this one.
  if not c or not leads(c) then return end
  local entry = redis.call('XRANGE', calls, c.id, c.id)[1]
  if not entry then return remove(c) end
  c.claim = c.claim + 1
  schedule(c, now + claimFor)
  table.insert(claimed, {c.id, entry[2], c.claim, c.attempts, c.asides})
end

for _, dependency in ipairs(redis.call('ZRANGE', turns, '-inf', now, 'BYSCORE', 'LIMIT', 0, most)) do
  if #claimed == most then break end
  writeThoughFull()
  -- One that fails is sent a single probe at a time.
  local b, before = loadBackoff(dependency), #claimed
  local from, to = '[' .. dependency .. ' ', '(' .. dependency .. ' ' .. padded(now + 1)
  for _, member in ipairs(redis.call('ZRANGE', due, from, to, 'BYLEX', 'LIMIT', 0, b and 1 or most - #claimed)) do
    claim(member)
  end
  if b and #claimed > before then
    b.probeUntil = now + math.min(claimFor, LONGEST_PROBE)
    saveBackoff(dependency, b)
  end
  reschedule(dependency)
end

local turn = redis.call('ZRANGE', turns, 0, 0, 'WITHSCORES')[2]
return {turn and math.max(turn - now, 0) or -1, hasUnindexed(), claimed}
