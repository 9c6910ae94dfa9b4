-- The records of a slice of one range, or 0 if they are too many for one call.
-- ARGV: trusted, sorted set, low, high, skip, limit (-1 for all), reverse, and "ids" to get each
-- member as far as its id, in place of its record.
local partition = require("guard")
if not partition then return false end
local call, meta, budget = redis.call, KEYS[1], partition.budget

local key, low, high, skip, limit = meta .. ":" .. ARGV[2], ARGV[3], ARGV[4], ARGV[5] + 0, ARGV[6] + 0
if limit < 0 or limit > budget then
  local rest = call("ZLEXCOUNT", key, low, high) - skip
  if rest > budget then return 0 end
  limit = math.max(rest, 0)
end
local reverse, members = ARGV[7] == "1"
if skip < 50 then
  members = reverse and call("ZREVRANGEBYLEX", key, high, low, "LIMIT", skip, limit)
    or call("ZRANGEBYLEX", key, low, high, "LIMIT", skip, limit)
else -- By rank, since LIMIT walks past every member that it skips.
  local size = call("ZLEXCOUNT", key, low, high)
  limit = math.min(limit, size - skip)
  if limit <= 0 then return {} end
  local first = call("ZCARD", key) - call("ZLEXCOUNT", key, low, "+")
  members = reverse and call("ZREVRANGE", key, skip - first - size, skip - first - size + limit - 1)
    or call("ZRANGE", key, first + skip, first + skip + limit - 1)
end
if not ARGV[8] then return partition.records_of(members) end
for i = 1, #members do members[i] = string.sub(members[i], 1, -6) end
return members
