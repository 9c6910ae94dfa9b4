-- The member at one rank of a range, if there is one. ARGV: trusted, sorted set, low, high, rank,
-- reverse.
if not require("guard") then return false end
local slice = require("slice")
local meta = KEYS[1]

return slice(meta .. ":" .. ARGV[2], ARGV[3], ARGV[4], ARGV[5] + 0, 1, ARGV[6] == "1")
