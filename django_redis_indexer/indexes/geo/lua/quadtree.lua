-- Finds the nearest members of a geo index. Distances are haversines, as in geometry.py.
local call, byte, format, sub = redis.call, string.byte, string.format, string.sub
local abs, cos, max, min, sin, sqrt = math.abs, math.cos, math.max, math.min, math.sin, math.sqrt
local RADIAN = math.pi / 180

-- A member has its position to about a metre, as four digits of base 64 for each coordinate. The
-- root of a haversine obeys the triangle inequality, and so is never wrong by more than ROUGH.
local ROUGH, STEP, ZERO = 1.5e-7, math.pi / 2 ^ 24, 48 * (64 ^ 3 + 64 ^ 2 + 64 + 1) - 0.5

-- Puts a number in place of the greatest in a heap, and returns the new greatest.
local function replace_top(heap, size, number)
  local at, child = 1, 2
  while child <= size do
    if child < size and heap[child + 1] > heap[child] then child = child + 1 end
    if heap[child] <= number then break end
    heap[at], at, child = heap[child], child, 2 * child
  end
  heap[at] = number
  return heap[1]
end

-- Returns the `want` members that are roughly nearest, with any that may be as near, in no order;
-- or nil if that takes more work than the allowance. Starts from the small square of the quadtree
-- that holds the centre, then takes in the squares beside each larger one until those are too far.
return function(key, lat, lon, centre, reach, want, allowance)
  local spent, cos_lat, leaf = 0, cos(lat * RADIAN), math.ceil(max(1.5 * want, 16))
  -- The members that were near enough when they were seen, and the least `want` of their distances.
  local found, distances, heap, limit = {}, {}, {}, sqrt(reach) + ROUGH
  for i = 1, want do heap[i] = limit end

  local function take(members)
    local n, y0, x0 = #found, lat * RADIAN, ZERO * STEP + (lon + 180) * RADIAN / 2
    for i = 1, #members do
      local a, b, c, d, e, f, g, h = byte(members[i], 12, 19)
      local y = (((a * 64 + b) * 64 + c) * 64 + d - ZERO) * STEP - 90 * RADIAN
      local north = sin((y - y0) / 2)
      if north <= limit and -north <= limit then
        local east = sin((((e * 64 + f) * 64 + g) * 64 + h) * STEP - x0)
        local distance = (north * north + cos_lat * cos(y) * east * east) ^ 0.5
        if distance <= limit then
          n = n + 1
          found[n], distances[n] = members[i], distance
          if distance < heap[1] then
            local last = replace_top(heap, want, distance) + 2 * ROUGH
            if last < limit then limit = last end
          end
        end
      end
    end
  end

  -- No point of a square has a smaller haversine than north + scale * east, by these two.
  local function north_and_scale(south, height)
    local north = sin(max(south - lat, lat - south - height, 0) * RADIAN / 2)
    return north * north, cos_lat * cos(max(-south, south + height) * RADIAN)
  end
  local function east_of(west, height)
    local east = sin(max(180 - abs(abs(lon - west - height) - 180) - height, 0) * RADIAN / 2)
    return east * east
  end

  local visit
  -- Visits the quarters of a square, nearest first, skipping the quarter `done`.
  local function split(first, size, south, west, height, done)
    size, height = size / 4, height / 2
    local top, right = south + height, west + 2 * height
    local low, low_scale = north_and_scale(south, height)
    local high, high_scale = north_and_scale(top, height)
    local one, two = east_of(west, height), east_of(right, height)
    local bounds = {
      low + low_scale * one, low + low_scale * two, high + high_scale * one, high + high_scale * two,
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
    local most = (size == 1 and allowance * 4 or leaf) + 1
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
  for i = 1, #found do
    if distances[i] <= limit then chosen[#chosen + 1] = found[i] end
  end
  return chosen
end
