-- The records of a term's last postings, which start with a rank, and of any that tie with them;
-- or 0 if they are too many. ARGV: trusted, postings, the term, how many, the bytes of a rank.
local partition = require("engine/guard")
if not partition then return false end
local call, meta, budget = redis.call, KEYS[1], partition.budget
local sub = string.sub
local min = math.min

local key, term, want, size = meta .. ":" .. ARGV[2], ARGV[3], ARGV[4] + 0, ARGV[5] + 0
local numbers, high, least = {}, "(" .. term .. "\2", nil
while true do
  local block = call("ZREVRANGEBYLEX", key, high, "[" .. term .. "\1", "LIMIT", "0", "1")[1]
  if not block then return partition.records_of(numbers) end
  for at = #block - size - 3, #term + 2, -size - 4 do
    local count = #numbers + 1
    if count >= want then
      local rank = sub(block, at, at + size - 1)
      if least and rank ~= least then return partition.records_of(numbers) end
      if count > min(want + 40, budget) then return 0 end
      least = rank
    end
    numbers[count] = sub(block, at + size, at + size + 3)
  end
  high = "(" .. block
end
