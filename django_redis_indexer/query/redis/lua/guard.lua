-- Starts every read, and answers nil if the partition may be stale: see sync/health.py. ARGV[1] is
-- "1" if the caller has just made sure that it is not, and otherwise names the stamp to go by.
local call, meta = redis.call, KEYS[1]
local stamp, synced, dirty, unfinished, row_count, bytes = unpack(
  call("HMGET", meta, ARGV[1], "synced", "dirty", "unfinished", "rows", "bytes"))
if unfinished then return false end
if ARGV[1] == "1" then
  if call("EXISTS", meta .. ":built") == 0 then return false end
else
  local time = call("TIME")
  local age = time[1] * 1000 + time[2] / 1000 - (stamp or 0)
  if age < 0 or age > 1000 or (dirty and (dirty + 1) * 1000 > synced + 0) then return false end
  if call("EXISTS", meta .. ":unreadable") == 1 then return false end
end

local find, sub, byte, match = string.find, string.sub, string.byte, string.match
local min, max = math.min, math.max

-- The number of records that one call may read, which keeps it to a few milliseconds.
local budget = max(10, min(2000, math.floor(1e6 * (row_count + 1) / ((bytes or 0) + 1))))

-- A member of a sorted set ends with its row's number.
local function records_of(members)
  if #members == 0 then return members end
  for i = 1, #members do members[i] = sub(members[i], -4) end
  return call("HMGET", meta .. ":rows", unpack(members))
end
