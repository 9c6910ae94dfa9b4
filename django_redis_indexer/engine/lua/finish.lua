-- Applies one of the chunks that write.lua has queued. Returns how many are left, or -1 if some
-- are lost. Nobody reads or writes until the last, so they all have the version of that write.
local structures = require("structures")
local operations = require("operations")
local call, meta = redis.call, KEYS[1]

local queue = meta .. ":queue"
local version, left = unpack(call("HMGET", meta, "version", "unfinished"))
if not left then return 0 end
if call("LLEN", queue) ~= 2 * left then return -1 end

-- A full Redis allows RPOP, and then the script's other writes.
operations.give(call("RPOP", queue))
operations.apply_packed(call("RPOP", queue))
structures.save(version)
if left == "1" then call("HDEL", meta, "unfinished") else call("HINCRBY", meta, "unfinished", -1) end
return left - 1
