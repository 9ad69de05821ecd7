-- Indexes entries that were stored without an index. ARGV has, for each, its id,
-- dependency, line and the two parts of its place. Returns how many it indexed.
writeThoughFull()
local adopted = 0
for i = 1, #ARGV, 5 do
  if redis.call('HEXISTS', index, ARGV[i]) == 0 and #redis.call('XRANGE', calls, ARGV[i], ARGV[i]) == 1 then
    admit(unpack(ARGV, i, i + 4))
    adopted = adopted + 1
  end
end
return adopted
