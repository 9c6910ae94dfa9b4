-- Starts every read. Returns false if the partition may be stale: see sync/freshness.py.
-- ARGV[1] starts with "1" if the caller has just made sure that it is not, and otherwise with the
-- context in which the caller knows it. After \2 come the large slots that records must have. After
-- each \1 comes a cell that the caller knows to be unreadable for some row.
local large = require("large")
local call, meta, sub = redis.call, KEYS[1], string.sub
local trust = string.match(ARGV[1], "^[^\1\2]*")
local context, synced_at, invalidated_at, unfinished, rows, bytes, large_bytes, unreadable = unpack(call(
  "HMGET", meta, "context", "synced_at", "dirty", "unfinished", "rows", "bytes", "large-bytes", "size:unreadable"))
if unfinished then return false end
if trust == "1" then
  if call("EXISTS", meta .. ":built") == 0 then return false end
elseif trust ~= context or invalidated_at and (invalidated_at + 1) * 1000 > synced_at + 0 then
  return false
end
if unreadable and unreadable ~= "0" then
  for name in string.gmatch(ARGV[1], "\1([^\1]*)") do
    unreadable = unreadable - call("ZLEXCOUNT", meta .. ":unreadable", "[" .. name .. "\1", "(" .. name .. "\2")
  end
  if unreadable ~= 0 then return false end
end

-- The bytes of large slots that one call may read. Its first row may exceed this.
local LARGE_BYTES = 1e6
local partition = {
  rows = rows + 0,
  row_bytes = math.floor((bytes or 0) / math.max(rows + 0, 1)),
  has_large = large_bytes and large_bytes ~= "0",
  -- The number of records that one call may read, which keeps it to a few milliseconds.
  budget = math.max(10, math.min(2000, math.floor(1e6 * (rows + 1) / ((bytes or 0) - (large_bytes or 0) + 1)))),
}

-- Returns the records of some row numbers, or of as many of the first as one call may read.
function partition.first_records(numbers, more_slots, most_bytes)
  if #numbers == 0 then return numbers end
  local records = call("HMGET", meta .. ":rows", unpack(numbers))
  if not partition.has_large then return records end
  local slots = (string.match(ARGV[1], "^[^\1\2]*\2([%d ]*)") or "") .. " " .. (more_slots or "")
  local _, wanted = large.positions_in(slots)
  local left, gained = most_bytes or LARGE_BYTES
  for i = 1, #records do
    if left < 0 then return {unpack(records, 1, i - 1)} end
    records[i], gained = large.restored(records[i], numbers[i], wanted)
    left = left - gained
  end
  return records
end

-- Returns the records of some members, each of which ends with its row's number; or 0 if they are
-- too many for one call.
function partition.records_of(members)
  for i = 1, #members do members[i] = sub(members[i], -4) end
  local records = partition.first_records(members)
  return #records == #members and records or 0
end

return partition
