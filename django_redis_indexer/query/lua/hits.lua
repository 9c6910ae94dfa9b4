-- The matching rows so far. For a short page only the best are kept, in order.
local measures, meters, order = {}, {}, {}
local hits, seen, need = {}, {}, q.need
local keep = need and need <= 1000 and #q.order > 0
local test, found, spent = nil, 0, 0
local id_slot = q.want ~= "rows" and slot_of(0)

-- A row's `lead` is a number that settles most comparisons of its first sort key: the six bytes
-- after the prefix that all the hits share.
local shared

local function set_lead(row)
  local slot = order[1].slot
  local value = row[slot]
  shared = shared or value
  if shared ~= "" and value ~= shared and sub(value, 1, #shared) ~= shared then
    shared = sub(shared, 1, (select(2, less(value, shared))))
    for i = 1, #hits do hits[i].lead = six_bytes(hits[i][slot], #shared + 1) end
  end
  row.lead = value == shared and 0 or six_bytes(value, #shared + 1)
end

local function before(a, b)
  if a.lead ~= b.lead then return (a.lead < b.lead) ~= order[1].descending end
  for i = 1, #order do
    local key = order[i]
    local x, y = a[key.slot], b[key.slot]
    if x ~= y then
      if key.meter then return (x < y) ~= key.descending end
      if i == 2 then -- Where many rows tie, each is compared by its second key many times.
        local p, r = a.second or six_bytes(x, 1), b.second or six_bytes(y, 1)
        a.second, b.second = p, r
        if p ~= r then return (p < r) ~= key.descending end
      end
      return less(x, y) ~= key.descending
    end
  end
  return false
end

local function offer(row)
  local n = #hits
  if keep and not order[1].meter then set_lead(row) end
  if keep and n > 0 and before(row, hits[n]) then
    local low, high = 1, n
    while low < high do
      local middle = (low + high - (low + high) % 2) / 2
      if before(row, hits[middle]) then high = middle else low = middle + 1 end
    end
    table.insert(hits, low, row)
    hits[need + 1], spent = nil, spent + (n - low) / 200
  elseif not keep or n < need then
    hits[n + 1] = row
  end
end

-- Keeps the members whose rows also have a member under each of the way's probes.
local function probe(members, way)
  local key, from = meta .. ":" .. way.set, #way.head + 1
  for _, head in ipairs(way.probes) do
    local others, kept = {}, {}
    for i = 1, #members do others[i] = head .. sub(members[i], from) end
    local scores = #others > 0 and call("ZMSCORE", key, unpack(others))
    for i = 1, #others do
      if scores[i] then kept[#kept + 1] = members[i] end
    end
    members, spent = kept, spent + #others / 4
  end
  return members
end

-- Makes a sieve for members that carry the first sort key, which must not be past the last hit's.
local function could_beat(last)
  local worst, descending = last[order[1].slot], order[1].descending
  local lower = below(worst)
  return function(member)
    local value = match(member, "\1([^\1]*)")
    return value == worst or lower(value) ~= descending
  end
end

-- Returns the ids of the members whose rows have to be read. The way's hints rule out others.
local function unread(members, way)
  local ids, n, sieve, among = {}, 0, way.sieve, way.among
  local counting = q.want == "count" and way.alone
  sieve = sieve and sieves[sieve[1]](unpack(sieve, 2))
    or way.carried and keep and hits[need] and could_beat(hits[need])
  members = way.probes and probe(members, way) or members
  for i = 1, #members do
    local member, maybe, surely = members[i], true, false
    if sieve then maybe, surely = sieve(member) end
    local id = maybe and (match(member, "^.*\1(.*)") or member)
    if id and not seen[id] and (not among or among[id]) then
      seen[id] = member
      if surely and counting then hits[#hits + 1] = {[id_slot] = id} else n, ids[n + 1] = n + 1, id end
    end
  end
  spent = spent + n + (#members - n) / (way.sieve and 2.5 or 6)
  return ids, n
end

-- Tests the rows of these members. Returns the member that made the matches enough, if one did,
-- and its row.
local function examine(members, way)
  local ids, n = unread(members, way)
  local records = n > 0 and call("HMGET", meta .. ":rows", unpack(ids))
  local check, needles, tie, enough, last = not way.exact and test, q.needles, way.tie, nil, nil
  -- Once a page is full, most rows lose on the first key alone, which is quicker to find.
  local first = n > 16 and keep and way.sorted == 0 and not order[1].meter and order[1]
  local pattern = first and "^" .. string.rep("%Z*%z", q.order[1][1]) .. "(%Z*)"
  -- The last hit only gets better, so one from a few rows ago rules out no row wrongly.
  local worst, lower
  for i = 1, n do
    local record = records[i]
    if first and record and hits[need] then
      if not worst or i % 64 == 0 and worst ~= hits[need][first.slot] then
        worst = hits[need][first.slot]
        lower = below(worst)
      end
      local value = match(record, pattern)
      if value ~= worst and lower(value) == first.descending then record = false end
    end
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
