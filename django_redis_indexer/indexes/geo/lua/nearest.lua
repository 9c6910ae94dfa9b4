-- The records of the nearest rows and of any that may be as near, or 0 if they are too many.
-- ARGV: trusted, sorted set, latitude, longitude, the centre's square, reach, how many.
local partition = require("engine/guard")
if not partition then return false end
local nearest_members = require("quadtree")
local meta, budget = KEYS[1], partition.budget

local members = nearest_members(
  meta .. ":" .. ARGV[2], ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0, ARGV[7] + 0, budget)
return members and #members <= budget and partition.records_of(members) or 0
