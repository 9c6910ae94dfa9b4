-- Moves a partition's position, and returns how many catch-ups have checked the catalog. Returns
-- nil if it has moved meanwhile, or if Redis has gone back to a time before some of the writes.
-- ARGV: who asks, the number of their writes, the position that they started from, whether they are
-- done with the lease, then fields of the metadata and their values.
local call, meta = redis.call, KEYS[1]
local receipt, lease = meta .. ":lease:receipt:" .. ARGV[1], meta .. ":lease:catch-up"
local whole = call("HGET", meta, "position") == ARGV[3] and (call("GET", receipt) or "0") == ARGV[2]
if ARGV[2] ~= "0" then call("DEL", receipt) end
if ARGV[4] == "1" and call("GET", lease) == ARGV[1] then call("DEL", lease) end
if not whole then return false end
call("HSET", meta, unpack(ARGV, 5))
return call("HINCRBY", meta, "rounds", string.find(ARGV[5], "verified_at$") and 1 or 0)
