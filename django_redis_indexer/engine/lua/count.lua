-- The number of members in some ranges. ARGV: trusted, sorted set, then each low and high.
if not require("guard") then return false end

local key, count = KEYS[1] .. ":" .. ARGV[2], 0
for i = 3, #ARGV, 2 do count = count + redis.call("ZLEXCOUNT", key, ARGV[i], ARGV[i + 1]) end
return count
