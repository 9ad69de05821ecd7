-- Returns how the server that holds KEYS[1] keeps its data. Many hosts refuse
-- CONFIG GET, and INFO alone would not reach that node of a cluster.
return redis.call('INFO', 'persistence') .. redis.call('INFO', 'memory')
