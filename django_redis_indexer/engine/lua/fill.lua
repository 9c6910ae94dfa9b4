-- Adds new rows to the columns of a partition that is being built, and returns the first one's
-- number. ARGV: how many rows; that number, if an earlier call has given it; then for each limb
-- its name, its width and the rows' values.
local structures = require("structures")

local rows = ARGV[1] + 0
local first = tonumber(ARGV[2]) or redis.call("HINCRBY", KEYS[1], "size", rows) - rows
for i = 3, #ARGV, 3 do structures.put(ARGV[i], first, ARGV[i + 1] + 0, ARGV[i + 2]) end
structures.save()
return first
