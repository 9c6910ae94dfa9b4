-- The matching rows so far. For a short page only the best are kept, in order.
local measures, meters, order = {}, {}, {}
local hits, seen, need = {}, {}, q.need
local keep = need and need <= 256 and #q.order > 0
local test, found, spent = nil, 0, 0

local function before(a, b)
  for i = 1, #order do
    local key = order[i]
    local x, y = a[key.slot], b[key.slot]
    if x ~= y then
      if key.meter then return (x < y) ~= key.descending end
      return less(x, y) ~= key.descending
    end
  end
  return false
end

local function offer(row)
  local n = #hits
  if keep and n > 0 and before(row, hits[n]) then
    local low, high = 1, n
    while low < high do
      local middle = (low + high - (low + high) % 2) / 2
      if before(row, hits[middle]) then high = middle else low = middle + 1 end
    end
    table.insert(hits, low, row)
    hits[need + 1] = nil
  elseif not keep or n < need then
    hits[n + 1] = row
  end
end

-- Tests the rows of these members. Returns the member that made the matches enough, if one did.
local function examine(members, exact)
  local ids, places, n, enough = {}, {}, 0, nil
  for i = 1, #members do
    local id = id_of(members[i])
    if not seen[id] then
      n = n + 1
      seen[id], ids[n], places[n] = true, id, i
    end
  end
  spent = spent + #members
  local records = n > 0 and call("HMGET", meta .. ":rows", unpack(ids))
  for i = 1, n do
    local row = records[i] and parse(records[i])
    if row and (exact or not test or test(row)) then
      for m = 1, #meters do row[meters[m].slot] = meters[m].value(row) end
      offer(row)
      found = found + 1
      if found == need then enough = members[places[i]] end
    end
  end
  return enough
end
