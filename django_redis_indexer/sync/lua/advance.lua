-- Advances a partition's position. Returns nil if the position has moved meanwhile, if another run
-- has taken the keys, or if Redis has lost some of the caller's writes.
-- ARGV: the caller's name, its run, its number of batches, its starting position, whether to release
-- the lease, then metadata fields and their values.
local call, meta = redis.call, KEYS[1]
local receipt, lease = meta .. ":lease:receipt:" .. ARGV[1], meta .. ":lease:catch-up"
local run, position = unpack(call("HMGET", meta, "run", "position"))
local is_valid = run == ARGV[2] and position == ARGV[4] and (call("GET", receipt) or "0") == ARGV[3]
if ARGV[3] ~= "0" then call("DEL", receipt) end
if ARGV[5] == "1" and call("GET", lease) == ARGV[1] then call("DEL", lease, meta .. ":lease:backlog") end
return is_valid and call("HSET", meta, unpack(ARGV, 6))
