-- The log of the rows that each write has changed. A version starts with the number of rows written
-- so far, which is its write's score. The member is the version before it, and the rows' numbers.
local large = require("large")
local call, meta = redis.call, KEYS[1]
local find, sub = string.find, string.sub
local changes = {}

function changes.time_of(version)
  return string.match(version, "%d+") + 0
end

-- Returns the version that the first writes after `since` lead to, the numbers of their rows, and
-- those rows' records with the slots before `cells` restored. Returns 0 if the log lacks `since`.
function changes.after(since, version, most, cells)
  local writes = call("ZRANGEBYSCORE", meta .. ":changes", "(" .. string.match(since, "%d+"), "+inf",
    "LIMIT", "0", most + 1)
  if #writes == 0 or sub(writes[1], 1, #since + 1) ~= since .. "/" then return 0 end
  local numbers, records, seen, bytes = {}, {}, {}, 0
  for n, write in ipairs(writes) do
    local cut, first = find(write, "/", 1, true), #numbers + 1
    if n > most or #numbers >= most or bytes > 1e6 then
      version = sub(write, 1, cut - 1)
      break
    end
    for at = cut + 1, #write, 4 do
      local number = sub(write, at, at + 3)
      if not seen[number] then seen[number], numbers[#numbers + 1] = true, number end
    end
    if cells and #numbers >= first then
      for i, record in ipairs(call("HMGET", meta .. ":rows", unpack(numbers, first))) do
        record = large.restored(record, numbers[first + i - 1], cells)
        records[first + i - 1], bytes = record, bytes + (record and #record or 0)
      end
    end
  end
  return {version, table.concat(numbers), records}
end

-- Returns which of some rows have changed, unless it is quicker to read them all.
function changes.among(numbers, since, version)
  if since == version then return {} end
  local lag = changes.time_of(version) - changes.time_of(since)
  local reply = lag > 0 and lag <= #numbers and changes.after(since, version, #numbers) or 0
  if reply == 0 or reply[1] ~= version then return false end
  local changed, found = {}, {}
  for at = 1, #reply[2], 4 do changed[sub(reply[2], at, at + 3)] = true end
  for i = 1, #numbers do
    if changed[numbers[i]] then found[#found + 1] = numbers[i] end
  end
  return found
end

return changes
