-- Moves a partition's position. Returns nil if it has moved meanwhile, if another run has taken the
-- keys, or if Redis has gone back to a time before some of the writes.
-- ARGV: who asks, their run, the number of their writes, the position that they started from, whether
-- they are done with the lease, then fields of the metadata and their values.
local call, meta = redis.call, KEYS[1]
local receipt, lease = meta .. ":lease:receipt:" .. ARGV[1], meta .. ":lease:catch-up"
local run, position = unpack(call("HMGET", meta, "run", "position"))
local whole = run == ARGV[2] and position == ARGV[4] and (call("GET", receipt) or "0") == ARGV[3]
if ARGV[3] ~= "0" then call("DEL", receipt) end
if ARGV[5] == "1" and call("GET", lease) == ARGV[1] then call("DEL", lease, meta .. ":lease:backlog") end
return whole and call("HSET", meta, unpack(ARGV, 6))
