-- Returns the time in milliseconds, the identity of the server that the partition was built on,
-- its position in a serial journal, when it was last known whole, and the name of a damaged key.
-- ARGV: for each structure, the command that measures it, its key's name and its size's name.
local meta = KEYS[1]
local time = redis.call("TIME")
local position, stamp, born, rows, size = unpack(
  redis.call("HMGET", meta, "position", "stamp", "born", "rows", "size"))

local function damaged()
  if redis.call("HLEN", meta .. ":rows") ~= tonumber(rows) then return "rows" end
  if redis.call("LLEN", meta .. ":free") ~= (size or 0) - rows then return "free" end
  for i = 1, #ARGV, 3 do
    local expected = tonumber(redis.call("HGET", meta, "size:" .. ARGV[i + 2])) or 0
    if redis.call(ARGV[i], meta .. ":" .. ARGV[i + 1]) ~= expected then return ARGV[i + 1] end
  end
  return false
end

return {
  time[1] * 1000 + math.floor(time[2] / 1000),
  redis.call("GET", meta .. ":built"),
  tonumber(position) or 0,
  tonumber(stamp or born) or 0,
  damaged(),
}
