-- Moves a dead letter to the back of its line. ARGV: its id, the dependency, the
-- line, the fields. Returns 0 if it had gone already.
if #redis.call('XRANGE', dead, ARGV[1], ARGV[1]) == 0 then return 0 end
writeThoughFull()
append(ARGV[2], ARGV[3], 4)
return redis.call('XDEL', dead, ARGV[1])
