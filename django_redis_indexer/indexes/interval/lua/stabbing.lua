-- The records of the members whose second part is at least a value, or 0 if there are too many.
-- ARGV: trusted, sorted set, the value, then the low and high of each range.
local partition = require("engine/guard")
if not partition then return false end
local call, meta, budget = redis.call, KEYS[1], partition.budget
local byte, find = string.byte, string.find
local min = math.min

local key, value, kept, left = meta .. ":" .. ARGV[2], ARGV[3], {}, min(budget, 500)

-- Compares bytes, since Lua's own < follows the server's locale.
local function reaches(member)
  local at = find(member, "\1", 1, true)
  for i = 1, #value do
    local a, b = byte(member, at + i), byte(value, i)
    if a ~= b then return a > b end
  end
  return true
end

for i = 4, #ARGV, 2 do
  local members = call("ZRANGEBYLEX", key, ARGV[i], ARGV[i + 1], "LIMIT", "0", left)
  left = left - #members
  if left == 0 then return 0 end
  for j = 1, #members do
    if reaches(members[j]) then kept[#kept + 1] = members[j] end
  end
end
return partition.records_of(kept)
