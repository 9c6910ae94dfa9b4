-- Raises a field of the metadata. ARGV: the field, then a value, or "now" and milliseconds to add.
local meta, field, value = KEYS[1], ARGV[1], tonumber(ARGV[2])
if redis.call("EXISTS", meta) == 0 then return false end
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
value = value or now + ARGV[3]
local old = tonumber(redis.call("HGET", meta, field)) or 0
-- A stamp from the future means that the clock was set back.
if value > old or (string.find(field, "stamp$") and old > now) then
  -- A full Redis refuses HSET, except from a script that has already written.
  if field == "dirty" then redis.call("HDEL", meta, field) end
  redis.call("HSET", meta, field, string.format("%.0f", value))
end
return 1
