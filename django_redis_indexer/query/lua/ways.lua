-- A way is a list of ranges that hold every match. Its `sorted` is 2 if they are in the wanted
-- order, 1 if they are but for ties, and otherwise 0.

-- Adds the ranges of each spelling that the sorted set has: see indexes/casing.py.
local function spell(ranges, name, steps, whole)
  local key = meta .. ":" .. name
  local function follow(prefix, position)
    if position > #steps then
      local past = whole and "\2" or "\244\143\191\191"
      ranges[#ranges + 1] = {name, "[" .. prefix, "(" .. prefix .. past}
      return
    end
    for _, option in ipairs(steps[position]) do
      local text = prefix .. option[1]
      if call("ZLEXCOUNT", key, "[" .. text, "(" .. text .. "\244\143\191\191") > 0 then
        follow(text, position + option[2])
      end
    end
  end
  follow("", 1)
end

local function size_of(range)
  return call("ZLEXCOUNT", meta .. ":" .. range[1], range[2], range[3])
end

local function prepare(way, counted)
  for _, spelling in ipairs(way.spellings or {}) do spell(way.ranges, unpack(spelling)) end
  local ranges = way.ranges
  way.spellings, way.size = nil, 0
  for i = 1, counted and #ranges or 0 do way.size = way.size + size_of(ranges[i]) end
  -- The range to read next goes last, where it is cheap to remove.
  for i = 1, way.reverse and 0 or #ranges / 2 do
    ranges[i], ranges[#ranges + 1 - i] = ranges[#ranges + 1 - i], ranges[i]
  end
end

-- Listing a second way's ids costs less than reading the rows that it rules out, if it is small.
local function narrow(way, ways)
  local second
  for _, other in ipairs(ways) do
    if other ~= way and (not second or other.size < second.size) then second = other end
  end
  if not second or way.exact or way.probes or way.carried or way.size < 20 or second.size > min(5 * way.size, 4 * budget) then
    return
  end
  way.among, spent = {}, spent + second.size / 8
  for _, range in ipairs(second.ranges) do
    local members, among = call("ZRANGEBYLEX", meta .. ":" .. range[1], range[2], range[3]), way.among
    for i = 1, #members do among[id_of(members[i])] = true end
  end
end

-- Once there are enough rows, only those that tie with the last can still belong. If they are
-- many, it is quicker to meet them in the order of the second key.
local function rest_of_tie(way, range, tie, row)
  range[way.reverse and 2 or 3] = way.reverse and "[" .. tie or "(" .. tie .. "\2"
  local rest = {ranges = {range}, sorted = 0, exact = way.exact, reverse = way.reverse, tie = way.tie}
  rest.size = way.second and size_of(range)
  if not way.second or need * row_count >= rest.size ^ 2 then return rest end
  way.second.tie, way.second.limit, way.second.instead, found = row[order[1].slot], rest.size, rest, 0
  return way.second
end

-- Reads until the answer is complete, or `spent` reaches the budget and it returns the way to go
-- on by. A way that has cost its `limit` gives up for its `instead`.
local function read(way)
  local paced = need and (way.sorted > 0 or way.carried)
  local step = paced and need + (way.exact and way.sorted == 2 and 0 or 2) or 500
  local ranges, from = way.ranges, way.reverse and 3 or 2
  while #ranges > 0 do
    if way.instead and way.limit <= 0 then return read(way.instead) end
    if spent >= budget then return way end
    local range, already = ranges[#ranges], spent
    local size = math.ceil(min(step, budget - spent, way.limit or 500, 500))
    local members = call(way.reverse and "ZREVRANGEBYLEX" or "ZRANGEBYLEX",
      meta .. ":" .. range[1], range[from], range[5 - from], "LIMIT", "0", size)
    if #members < size then ranges[#ranges] = nil else range[from] = "(" .. members[size] end
    local enough, row
    if #members > 0 then enough, row = examine(members, way) end
    if enough and way.sorted == 2 then return end
    if enough and way.sorted == 1 then
      local tie = match(enough, "^(.*)\1")
      if #members < size or match(members[size], "^(.*)\1") ~= tie then return end
      return read(rest_of_tie(way, range, tie, row))
    end
    way.limit = way.limit and way.limit - (spent - already)
    -- Aim for the rows still needed, at the rate so far.
    step = min(2 * step, way.sorted > 0 and need and 4 + (need - found) * spent / max(found, 0.5) or 500)
  end
end
