-- Begins every script that changes a queue.
--
-- calls     a stream of the calls that are not yet delivered
-- dead      a stream of dead letters
-- index     a hash of each call's state, by its id
-- lines     "LINE PLACE ID" for each call that keeps order; a line is one resource
-- due       "DEPENDENCY TIME PLACE ID" for each call that is behind no other
-- turns     the dependencies, scored by when one of their calls may next be sent
-- backoffs  a hash of "DELAY RETRY_AT PROBE_UNTIL" for each dependency that fails
--
-- lines and due are sorted as text. Times are milliseconds on Redis's clock.
local calls, dead, index, lines, due, turns, backoffs, releasedAside = unpack(KEYS)
local NO_LINE = '-'

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function padded(number) return string.format('%015d', number) end

-- first returns the lowest member of a set that begins with a word.
local function first(set, word)
  return redis.call('ZRANGE', set, '[' .. word .. ' ', '(' .. word .. '!', 'BYLEX', 'LIMIT', 0, 1)[1]
end

local function idOf(member) return member:match('%S+$') end

-- A full Redis lets a script that has begun to write go on. This writes nothing.
local function writeThoughFull() redis.call('HDEL', index, '') end

local function load(id)
  local state = redis.call('HGET', index, id)
  if not state then return nil end
  local dependency, line, place, at, claim, attempts, asides = state:match('(%S+) (%S+) (%S+) (%d+) (%d+) (%d+) (%d+)')
  return {id = id, dependency = dependency, line = line, place = place, at = at + 0,
    claim = claim + 0, attempts = attempts + 0, asides = asides + 0}
end

local function save(c)
  redis.call('HSET', index, c.id,
    string.format('%s %s %s %d %d %d %d', c.dependency, c.line, c.place, c.at, c.claim, c.attempts, c.asides))
end

local function loadBackoff(dependency)
  local state = redis.call('HGET', backoffs, dependency)
  if not state then return nil end
  local delay, retryAt, probeUntil = state:match('(%d+) (%d+) (%d+)')
  return {delay = delay + 0, retryAt = retryAt + 0, probeUntil = probeUntil + 0}
end

local function saveBackoff(dependency, b)
  redis.call('HSET', backoffs, dependency, string.format('%d %d %d', b.delay, b.retryAt, b.probeUntil))
end

-- reschedule gives a dependency its next turn, or forgets one that has no calls.
local function reschedule(dependency)
  local soonest = first(due, dependency)
  if not soonest then
    redis.call('ZREM', turns, dependency)
    redis.call('HDEL', backoffs, dependency)
    return
  end
  local at, b = soonest:match(' (%d+)') + 0, loadBackoff(dependency)
  if b then at = math.max(at, b.retryAt, b.probeUntil) end
  redis.call('ZADD', turns, string.format('%d', at), dependency)
end

local function inDue(c) return c.dependency .. ' ' .. padded(c.at) .. ' ' .. c.place .. ' ' .. c.id end
local function inLine(c) return c.line .. ' ' .. c.place .. ' ' .. c.id end
local function leads(c) return c.line == NO_LINE or first(lines, c.line) == inLine(c) end

local function unschedule(c) redis.call('ZREM', due, inDue(c)) end

local function schedule(c, at)
  c.at = at
  save(c)
  redis.call('ZADD', due, 0, inDue(c))
end

-- admit indexes an entry of calls. Its place, a time and a sequence number, sorts it in its line.
local function admit(id, dependency, line, millis, sequence)
  local c = {id = id, dependency = dependency, line = line, place = padded(millis) .. padded(sequence),
    at = now, claim = 0, attempts = 0, asides = 0}
  if line ~= NO_LINE then redis.call('ZADD', lines, 0, inLine(c)) end
  if not leads(c) then return save(c) end
  schedule(c, now)
  reschedule(dependency)
end

-- remove takes a call out of the queue, and lets the next in its line go.
local function remove(c)
  unschedule(c)
  redis.call('HDEL', index, c.id)
  redis.call('XDEL', calls, c.id)
  -- The released format kept its state in a consumer group and a set.
  redis.call('XACK', calls, 'workers', c.id)
  if redis.call('XLEN', calls) == 0 then redis.call('DEL', releasedAside) end
  if c.line == NO_LINE then return end
  redis.call('ZREM', lines, inLine(c))
  local behind = first(lines, c.line)
  behind = behind and load(idOf(behind))
  if behind then
    unschedule(behind)
    schedule(behind, math.max(behind.at, now))
    reschedule(behind.dependency)
  end
end

-- append adds a call at the back of its line.
local function append(dependency, line, firstField)
  local id = redis.call('XADD', calls, '*', unpack(ARGV, firstField))
  admit(id, dependency, line, id:match('(%d+)-(%d+)'))
end

local function hasUnindexed() return redis.call('XLEN', calls) > redis.call('HLEN', index) and 1 or 0 end

-- needs lists the settings without which this server is known to be able to lose
-- calls. Many hosts refuse CONFIG GET, and one that refuses INFO may be sound.
local function needs()
  local function says(section, text)
    local info = redis.pcall('INFO', section)
    return type(info) == 'string' and info:find(text, 1, true)
  end
  local settings = {}
  if says('persistence', 'aof_enabled:0') then table.insert(settings, '`appendonly yes`') end
  if says('memory', 'maxmemory_policy:allkeys-') then table.insert(settings, '`maxmemory-policy noeviction`') end
  return table.concat(settings, ' and ')
end

