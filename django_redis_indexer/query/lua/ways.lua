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

local function prepare(way, counted)
  for _, spelling in ipairs(way.spellings or {}) do spell(way.ranges, unpack(spelling)) end
  local ranges = way.ranges
  way.spellings, way.size = nil, 0
  for i = 1, counted and #ranges or 0 do
    way.size = way.size + call("ZLEXCOUNT", meta .. ":" .. ranges[i][1], ranges[i][2], ranges[i][3])
  end
  -- The range to read next goes last, where it is cheap to remove.
  way.reverse = way.sorted > 0 and #order > 0 and order[1].descending
  for i = 1, way.reverse and 0 or #ranges / 2 do
    ranges[i], ranges[#ranges + 1 - i] = ranges[#ranges + 1 - i], ranges[i]
  end
end

-- Reads on until the answer is complete, which it returns, or `spent` reaches the allowance.
local function read(way, allowance)
  local ranges, from = way.ranges, way.reverse and 3 or 2
  local step = need and way.sorted > 0 and need + (way.exact and way.sorted == 2 and 0 or 4) or 500
  while #ranges > 0 do
    if spent >= allowance then return false end
    local range, size = ranges[#ranges], math.ceil(min(step, allowance - spent, 500))
    local members = call(way.reverse and "ZREVRANGEBYLEX" or "ZRANGEBYLEX",
      meta .. ":" .. range[1], range[from], range[5 - from], "LIMIT", "0", size)
    local enough = #members > 0 and examine(members, way.exact)
    if #members < size then ranges[#ranges] = nil else range[from] = "(" .. members[size] end
    if enough and way.sorted == 2 then return true end
    if enough and way.sorted == 1 then
      -- Only rows that tie with this one can still belong.
      local tie = match(enough, "^(.*)\1")
      if #members < size or match(members[size], "^(.*)\1") ~= tie then return true end
      range[5 - from] = way.reverse and "[" .. tie or "(" .. tie .. "\2"
      ranges = {range}
      way.ranges, way.sorted = ranges, 0
    end
    step = step * 2
  end
  return true
end
