-- The record of one row, in a list. ARGV: trusted, its id.
local partition = require("guard")
if not partition then return false end
local call, meta = redis.call, KEYS[1]

return partition.records_of(call("ZRANGEBYLEX", meta .. ":ids", "[" .. ARGV[2] .. "\1", "(" .. ARGV[2] .. "\2"))
