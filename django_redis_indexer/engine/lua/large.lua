-- Puts large slots back in a record: see records.py.
local call, large = redis.call, KEYS[1] .. ":large"
local find, sub = string.find, string.sub

-- Returns the positions in a text such as "0 3 4", in order and as a set.
local function positions_in(text)
  local list, set = {}, {}
  for position in string.gmatch(text, "%d+") do
    list[#list + 1], set[position + 0] = position + 0, true
  end
  return list, set
end

-- Returns the record, and how many bytes it has gained. `wanted` is a set of positions, or the
-- position that they all come before.
local function restored(record, number, wanted)
  if not record or not find(record, "\0\2#", 1, true) then return record, 0 end
  local slots, start, limit = {}, 1, type(wanted) == "number" and wanted
  repeat
    local stop, position = find(record, "\0", start, true), #slots
    local slot = sub(record, start, (stop or 0) - 1)
    if sub(slot, 1, 2) == "\2#" and (limit and position < limit or not limit and wanted[position]) then
      slot = call("HGET", large, position .. ":" .. number) or slot
    end
    slots[position + 1], start = slot, stop and stop + 1
  until not start
  local whole = table.concat(slots, "\0")
  return whole, #whole - #record
end

return {positions_in = positions_in, restored = restored}
