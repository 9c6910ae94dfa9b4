-- The matching rows so far. For a short page only the best are kept, in order.
local measures, meters, order = {}, {}, {}
local hits, seen, need = {}, {}, q.need
local keep = need and need <= 256 and #q.order > 0
local test, found, spent = nil, 0, 0
local id_slot = q.want ~= "rows" and slot_of(0)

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

-- Tests the rows of these members. Returns the member that made the matches enough, if one did,
-- and its row. The way's hints spare most rows that cannot match from being read or parsed.
local function examine(members, way)
  local ids, n, sieve, among = {}, 0, way.sieve, way.among
  local counting = q.want == "count" and way.alone
  sieve = sieve and sieves[sieve[1]](unpack(sieve, 2))
  for i = 1, #members do
    local member = members[i]
    local maybe, surely = true, false
    if sieve then maybe, surely = sieve(member) end
    if maybe then
      local id = match(member, "^.*\1(.*)") or member
      if surely and counting and not seen[id] then
        hits[#hits + 1] = {[id_slot] = id}
      elseif not seen[id] and (not among or among[id]) then
        n = n + 1
        seen[id], ids[n] = member, id
      end
    end
  end
  spent = spent + n + (#members - n) / 8
  local records = n > 0 and call("HMGET", meta .. ":rows", unpack(ids))
  local check, needles, tie, enough, last = not way.exact and test, q.needles, way.tie, nil, nil
  for i = 1, n do
    local record = records[i]
    for j = 1, check and #needles or 0 do
      if record and not find(record, needles[j], 1, true) then record = false end
    end
    local row = record and parse(record)
    if row and (not tie or row[order[1].slot] == tie) and (not check or check(row)) then
      for m = 1, #meters do row[meters[m].slot] = meters[m].value(row) end
      offer(row)
      found = found + 1
      if found == need then enough, last = seen[ids[i]], row end
    end
  end
  return enough, last
end
