-- Finds the nearest members of a geo index. Distances are haversines, as in storage/geometry.py.
local call, byte, sub, max, min = redis.call, string.byte, string.sub, math.max, math.min
local sin, cos, RADIAN = math.sin, math.cos, math.pi / 180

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

-- Returns the `want` members that are roughly nearest, with any that may be as near, in order, and
-- how far the last is, and the work that it took; or nil past the allowance.
-- Starts from the small square of the quadtree that holds the centre, then
-- takes in the squares beside each larger one until those are too far.
return function(key, lat, lon, centre, reach, want, allowance)
  local spent = 0
  local rough, cos_lat, format, abs = rough_from(lat, lon), cos(lat * RADIAN), string.format, math.abs
  local at, best, limit, leaf = {}, {}, math.sqrt(reach) + ROUGH, max(1.5 * want, 16)

  local function take(members)
    local n = #best
    for i = 1, #members do
      local distance = rough(members[i])
      if distance <= limit then
        local same = at[distance]
        if type(same) == "string" then same = {same} end
        if same then same[#same + 1] = members[i] end
        at[distance], best[n + 1], n = same or members[i], distance, n + 1
      end
    end
    if n >= want then
      table.sort(best)
      limit = min(limit, best[want] + 2 * ROUGH)
      while best[n] > limit do best[n], n = nil, n - 1 end
    end
  end

  -- No point of the square has a smaller haversine than this.
  local function least(south, west, height)
    local north = sin(max(south - lat, lat - south - height, 0) * RADIAN / 2)
    local east = sin(max(180 - abs(abs(lon - west - height) - 180) - height, 0) * RADIAN / 2)
    return north * north + cos_lat * cos(max(-south, south + height) * RADIAN) * east * east
  end

  local visit

  -- Visits the quarters of a square, nearest first, but for one that is done.
  local function split(first, size, south, west, height, done)
    size, height = size / 4, height / 2
    local top, right = south + height, west + 2 * height
    local bounds = {
      least(south, west, height), least(south, right, height),
      least(top, west, height), least(top, right, height),
    }
    if done then bounds[done] = 9 end
    while spent <= allowance do
      local n = bounds[2] < bounds[1] and 2 or 1
      if bounds[3] < bounds[n] then n = 3 end
      if bounds[4] < bounds[n] then n = 4 end
      if bounds[n] > limit * limit then return end
      bounds[n] = 9
      visit(first + (n - 1) * size, size, n > 2 and top or south, n % 2 == 0 and right or west, height)
    end
  end

  function visit(first, size, south, west, height)
    local most = math.ceil(size == 1 and allowance * 4 or leaf) + 1
    local members = call("ZRANGEBYLEX", key, format("[%010x", first),
      format("(%010x\2", first + size - 1), "LIMIT", "0", most)
    spent = spent + 1 + #members / 4
    if #members < most then take(members) elseif size > 1 then split(first, size, south, west, height) end
  end

  -- The members on each side of the centre in the key's order show how small a square is needed.
  local middle = format("[%010x", centre)
  local steps = math.ceil(leaf / 2)
  local before = call("ZREVRANGEBYLEX", key, middle, "-", "LIMIT", steps, "1")[1]
  local after = call("ZRANGEBYLEX", key, middle, "+", "LIMIT", steps, "1")[1]
  before = before and tonumber(sub(before, 1, 5), 16) * 2 ^ 20 + tonumber(sub(before, 6, 10), 16) or -1
  after = after and tonumber(sub(after, 1, 5), 16) * 2 ^ 20 + tonumber(sub(after, 6, 10), 16) or 2 ^ 40
  local size = 1
  while size < 2 ^ 40 do
    local first = centre - centre % (size * 4)
    if first <= before and after < first + size * 4 then break end
    size = size * 4
  end

  local height = 180 * math.sqrt(size) / 2 ^ 20
  local row = min(math.floor((lat + 90) / height), 180 / height - 1)
  local column = min(math.floor((lon + 180) / height / 2), 180 / height - 1)
  visit(centre - centre % size, size, row * height - 90, column * height * 2 - 180, height)
  while size < 2 ^ 40 and spent <= allowance do
    local south, west = row * height - 90, column * height * 2 - 180
    local across = min(lon - west, west + 2 * height - lon, 90) * RADIAN
    local edge = min(min(lat - south, south + height - lat) * RADIAN, cos_lat * sin(across))
    if sin(edge / 2) > limit then break end
    local done = row % 2 * 2 + column % 2 + 1
    size, height, row, column = size * 4, height * 2, (row - row % 2) / 2, (column - column % 2) / 2
    split(centre - centre % size, size, row * height - 90, column * height * 2 - 180, height, done)
  end
  if spent > allowance then return nil end

  local chosen = {}
  table.sort(best)
  for i = 1, #best do
    local here = at[best[i]]
    chosen[i] = type(here) == "string" and here or table.remove(here)
  end
  return chosen, best[want], spent
end
