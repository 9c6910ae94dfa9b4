-- Distances are haversines, as in indexes/geometry.py.
local sin, cos, RADIAN = math.sin, math.cos, math.pi / 180

local function haversine_from(lat, lon)
  local cos_lat = cos(lat * RADIAN)
  return function(cell)
    local space = find(cell, " ", 1, true)
    if not space then return 3 end
    local y, x = sub(cell, 1, space - 1) + 0, sub(cell, space + 1) + 0
    local north, east = sin((y - lat) * RADIAN / 2), sin((x - lon) * RADIAN / 2)
    return north * north + cos_lat * cos(y * RADIAN) * east * east
  end
end

-- A member has its position to about a metre. This gives the root of the haversine, which obeys
-- the triangle inequality, and so is never wrong by more than ROUGH.
local ROUGH, STEP = 1.5e-7, math.pi / 2 ^ 24

local function rough_from(lat, lon)
  local cos_lat, sqrt, zero = cos(lat * RADIAN), math.sqrt, 48 * (64 ^ 3 + 64 ^ 2 + 64 + 1) - 0.5
  lat, lon = lat * RADIAN, (lon + 180) * RADIAN / 2
  return function(member)
    local a, b, c, d, e, f, g, h = byte(member, 12, 19)
    local y = (((a * 64 + b) * 64 + c) * 64 + d - zero) * STEP - 90 * RADIAN
    local north = sin((y - lat) / 2)
    local east = sin((((e * 64 + f) * 64 + g) * 64 + h - zero) * STEP - lon)
    return sqrt(north * north + cos_lat * cos(y) * east * east)
  end
end

function sieves.circle(lat, lon, reach)
  local rough, radius = rough_from(lat, lon), math.sqrt(reach)
  return function(member)
    local distance = rough(member)
    return distance <= radius + ROUGH, distance < radius - ROUGH
  end
end

function tests.circle(position, lat, lon, reach)
  local slot, haversine = slot_of(position), haversine_from(lat, lon)
  return function(row) return haversine(row[slot]) <= reach end
end

function tests.box(position, south, west, north, east)
  local slot = slot_of(position)
  return function(row)
    local lat, lon = match(row[slot], "(.*) (.*)")
    if not lat then return false end
    lat, lon = lat + 0, lon + 0
    if lat < south or lat > north then return false end
    if west > east then return lon >= west or lon <= east end
    return lon >= west and lon <= east
  end
end

-- Returns the `want` members that are roughly nearest, with any that may be as near, and how far
-- the last is. Goes down the quadtree, nearest square first, and leaves out squares beyond them.
local function nearest_members(key, lat, lon, want, allowance)
  local rough, cos_lat, format, abs = rough_from(lat, lon), cos(lat * RADIAN), string.format, math.abs
  local members, distances, n, best, limit = {}, {}, 0, {}, math.sqrt(q.reach or 2) + ROUGH
  local leaf, sparse = max(2 * want, 24), 2 ^ 40 * want / (row_count + 1) * 4

  local function take(found)
    for i = 1, #found do
      local distance = rough(found[i])
      if distance <= limit then
        n = n + 1
        members[n], distances[n], best[#best + 1] = found[i], distance, distance
      end
    end
    if #best >= want then
      table.sort(best)
      for i = #best, want + 1, -1 do best[i] = nil end
      limit = min(limit, best[want] + 2 * ROUGH)
    end
  end

  -- These give the two terms of the least haversine to a square.
  local function north_term(south, height)
    local away = sin(max(south - lat, lat - south - height, 0) * RADIAN / 2)
    return away * away, cos_lat * cos(max(-south, south + height) * RADIAN)
  end

  local function east_term(west, height)
    local away = sin(max(180 - abs(abs(lon - west - height) - 180) - height, 0) * RADIAN / 2)
    return away * away
  end

  -- A large square around the centre is split uncounted, since it seldom has few members.
  local function visit(first, size, south, west, height, least)
    if least > 0 or size <= sparse or size == 1 then
      local low, high = format("[%010x", first), format("(%010x\2", first + size - 1)
      local count = call("ZLEXCOUNT", key, low, high)
      local whole = count <= leaf or size == 1
      spent = spent + 1 + (whole and count / 4 or 0)
      if spent > allowance then return false end
      if whole and count > 0 then take(call("ZRANGEBYLEX", key, low, high)) end
      if whole then return true end
    end
    size, height = size / 4, height / 2
    local top, right = south + height, west + 2 * height
    local lower, lower_scale = north_term(south, height)
    local upper, upper_scale = north_term(top, height)
    local left_term, right_term = east_term(west, height), east_term(right, height)
    local bounds = {
      lower + lower_scale * left_term, lower + lower_scale * right_term,
      upper + upper_scale * left_term, upper + upper_scale * right_term,
    }
    while true do
      local at = bounds[2] < bounds[1] and 2 or 1
      if bounds[3] < bounds[at] then at = 3 end
      if bounds[4] < bounds[at] then at = 4 end
      local bound = bounds[at]
      if bound > limit * limit then return true end
      bounds[at] = 9
      local y, x = at > 2 and top or south, at % 2 == 0 and right or west
      if not visit(first + (at - 1) * size, size, y, x, height, bound) then return false end
    end
  end

  if not visit(0, 2 ^ 40, -90, -180, 180, 0) then return nil end
  local chosen = {}
  for i = 1, n do
    if distances[i] <= limit then chosen[#chosen + 1] = members[i] end
  end
  return chosen, best[want]
end

function measures.distance(position, name, lat, lon)
  local slot, haversine = slot_of(position), haversine_from(lat, lon)
  local meter = {descending = false, worth = 2}

  function meter.value(row) return haversine(row[slot]) end

  -- Looks further each time that the filter leaves too few.
  function meter.walk(allowance)
    local want = need
    while true do
      local members, radius = nearest_members(meta .. ":" .. name, lat, lon, want, allowance)
      if not members or spent + #members > allowance then return false end
      examine(members, {})
      local last = hits[need]
      if not radius or last and last[meter.slot] <= (radius + ROUGH) ^ 2 then return true end
      want = want * 4
    end
  end

  return meter
end
