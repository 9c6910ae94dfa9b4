-- Returns the time in milliseconds, the identity of the server that the partition was built on,
-- its position in a serial journal, when it was last known whole, and the name of a damaged key.
-- ARGV: the names of its sorted sets.
local meta = KEYS[1]
local time = redis.call("TIME")
local position, stamp, shadowed_stamp, born, rows = unpack(
  redis.call("HMGET", meta, "position", "stamp", "shadowed_stamp", "born", "rows"))

local function damaged()
  if redis.call("HLEN", meta .. ":rows") ~= tonumber(rows) then return "rows" end
  for _, name in ipairs(ARGV) do
    local expected = tonumber(redis.call("HGET", meta, "size:" .. name)) or 0
    if redis.call("ZCARD", meta .. ":" .. name) ~= expected then return name end
  end
  return false
end

return {
  time[1] * 1000 + math.floor(time[2] / 1000),
  redis.call("GET", meta .. ":built"),
  tonumber(position) or 0,
  math.max(tonumber(stamp or born) or 0, tonumber(shadowed_stamp) or 0),
  damaged(),
}
