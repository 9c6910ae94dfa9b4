-- Finds a query's rows by the cheapest way. ARGV: trusted, the request, and to go on with a scan
-- that was too long for one call, what that call returned. See query/scan.py for the reply.
if q.want == "statistics" then return rank_statistics(unpack(q.measures[1], 2)) end

test = q.test and compile(q.test)
for i, measure in ipairs(q.measures) do
  meters[i] = measures[measure[1]](unpack(measure, 2))
  meters[i].slot = new_slot()
end
for i, key in ipairs(q.order) do
  local meter = key[1] < 0 and meters[-key[1]]
  order[i] = {slot = meter and meter.slot or slot_of(key[1]), meter = meter, descending = key[2]}
end
local cell_slot = q.cell and slot_of(q.cell)
budget = max(10, budget / q.cost)
changes = (changes or 0) + 0

-- Returns the way to read, and a measure whose own walk is worth trying first.
local function choose(ways)
  local first, way, smallest = order[1], nil, nil
  local meter = keep and first.meter and first.meter.descending == first.descending and first.meter
  for _, other in ipairs(ways) do
    prepare(other, #ways > 1 or meter or q.want == "plan" or other.exact and q.want == "count")
    if not smallest or other.size < smallest.size then smallest = other end
    if need and other.sorted > 0 and (not way or other.size - other.sorted < way.size - way.sorted) then
      way = other
    end
  end
  -- If the smallest way's rows all match, this is how far a walk in order has to go.
  local cost = smallest.size * (smallest.carried and keep and 0.3 or 1)
  if not way or way.size > smallest.size and need * way.size > smallest.size * cost then
    way = smallest
  elseif way.size > smallest.size then
    way.limit, way.instead, smallest.sorted = cost, smallest, 0
  end
  return way, meter and meter.walk and smallest.size > meter.worth * need and meter
end

local way, meter, changed = nil, nil, {}
if resume then
  -- A row that changed between calls may have moved to where the scan has been.
  local count = changes - resume.changes
  changed = count > 0 and call("LRANGE", meta .. ":changes", -count, -1) or {}
  if #changed ~= count then return 0 end
  examine(changed, {})
  way, found, spent = resume.way, resume.found, 0
else
  way, meter = choose(q.ways)
  if q.want == "plan" then
    local chosen, sizes = 0, {}
    for i, other in ipairs(q.ways) do chosen, sizes[i] = other == way and i or chosen, other.size end
    return {chosen, meter and 1 or 0, sizes}
  end
  if way.exact and q.want == "count" then return {way.size} end
  if meter and meter.walk(min(budget, way.size + 100)) then
    way = nil
  elseif not (need and way.sorted > 0) then
    narrow(way, q.ways)
  end
end
local rest = way and read(way)
if rest then rest.among = nil end

-- Returns the record, or as little of it as was asked for.
local function wanted(row)
  if q.want == "rows" then return row[1] end
  if q.want == "count" then return row[id_slot] end
  if q.want == "cells" then return row[id_slot] .. "\0" .. row[cell_slot] end
  local cells = {}
  for position = 0, last_cell do cells[position + 1] = "" end
  for _, key in ipairs(q.order) do
    if key[1] >= 0 then cells[key[1] + 1] = row[slots[key[1]]] end
  end
  return table.concat(cells, "\0")
end

local whole = not rest and not resume
if whole and q.want == "count" then return {#hits} end
local in_order = whole and (keep or way.sorted == 2 and (way.limit or 1) > 0)
local rows, values = {}, {}
for i = in_order and q.skip + 1 or 1, in_order and need and min(need, #hits) or #hits do
  local row = hits[i]
  rows[#rows + 1] = wanted(row)
  for m = 1, #meters do values[#values + 1] = string.format("%.17g", row[meters[m].slot]) end
end
if whole then return {rows, values, in_order and 1 or 0} end

local statistics
for _, meter in ipairs(meters) do statistics = meter.statistics or statistics end
return {rows, values, 0, changed,
  rest ~= nil and cjson.encode({way = rest, found = found, changes = changes, statistics = statistics})}
