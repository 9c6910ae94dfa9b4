-- Asks for a catch-up that begins after now. ARGV: milliseconds to add to that time.
-- The writers of layout 2 set the same field during an upgrade.
local meta = KEYS[1]
if redis.call("EXISTS", meta) == 0 then return false end
local time = redis.call("TIME")
local invalidated_at = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[1]
if invalidated_at > (tonumber(redis.call("HGET", meta, "dirty")) or 0) then
  -- A full Redis refuses HSET, except from a script that has already written.
  redis.call("HDEL", meta, "dirty")
  redis.call("HSET", meta, "dirty", string.format("%.0f", invalidated_at))
end
return 1
