-- The size of each range. ARGV: trusted, then a sorted set, low and high for each.
if not require("guard") then return false end
local call, meta = redis.call, KEYS[1]

local sizes = {}
for i = 2, #ARGV, 3 do
  sizes[#sizes + 1] = call("ZLEXCOUNT", meta .. ":" .. ARGV[i], ARGV[i + 1], ARGV[i + 2])
end
return sizes
