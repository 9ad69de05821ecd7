-- Stores a call. ARGV: the queue's limit, 1 if a volatile server will do, the time
-- after which the caller has given up or 0, the dependency, the line, the fields.
-- Returns a verdict and its detail.
if ARGV[3] ~= '0' and now > ARGV[3] + 0 then return {'late', ''} end
if ARGV[2] ~= '1' then
  local settings = needs()
  if settings ~= '' then return {'volatile', settings} end
end
local letters = redis.call('XLEN', dead)
if redis.call('XLEN', calls) + letters >= ARGV[1] + 0 then return {'full', tostring(letters)} end
append(ARGV[4], ARGV[5], 6)
return {'stored', ''}
