-- Starts every read. Returns false if the partition may be stale: see sync/health.py. ARGV[1] is "1"
-- if the caller has just made sure that it is not, and otherwise names the time to go by. After that
-- come the cells that the caller knows to be unreadable for some row, each after a separator.
local call, meta, sub = redis.call, KEYS[1], string.sub
local trust = string.match(ARGV[1], "^[^\1]*")
local verified_at, synced_at, invalidated_at, unfinished, rows, bytes = unpack(
  call("HMGET", meta, trust, "synced_at", "dirty", "unfinished", "rows", "bytes"))
if unfinished then return false end
if trust == "1" then
  if call("EXISTS", meta .. ":built") == 0 then return false end
else
  local time = call("TIME")
  local age = time[1] * 1000 + time[2] / 1000 - (verified_at or 0)
  if age < 0 or age > 1000 then return false end
  if invalidated_at and (invalidated_at + 1) * 1000 > synced_at + 0 then return false end
end
local unreadable = call("ZCARD", meta .. ":unreadable")
if unreadable > 0 then
  for name in string.gmatch(ARGV[1], "\1([^\1]*)") do
    unreadable = unreadable - call("ZLEXCOUNT", meta .. ":unreadable", "[" .. name .. "\1", "(" .. name .. "\2")
  end
  if unreadable > 0 then return false end
end

return {
  rows = rows + 0,
  -- The number of records that one call may read, which keeps it to a few milliseconds.
  budget = math.max(10, math.min(2000, math.floor(1e6 * (rows + 1) / ((bytes or 0) + 1)))),
  -- A member of a sorted set ends with its row's number.
  records_of = function(members)
    if #members == 0 then return members end
    for i = 1, #members do members[i] = sub(members[i], -4) end
    return call("HMGET", meta .. ":rows", unpack(members))
  end,
}
