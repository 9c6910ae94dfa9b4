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

function measures.distance(position, name, lat, lon)
  local slot, haversine, cos_lat = slot_of(position), haversine_from(lat, lon), cos(lat * RADIAN)
  local meter = {descending = false, worth = 3}

  function meter.value(row) return haversine(row[slot]) end

  -- No point of the square is nearer than this.
  local function bound(south, west, height)
    local dy = max(south - lat, lat - south - height, 0)
    local dx = max(180 - math.abs(math.abs(lon - west - height) - 180) - height, 0)
    local north, east = sin(dy * RADIAN / 2), sin(dx * RADIAN / 2)
    local narrowest = cos(max(-south, south + height) * RADIAN)
    return (north * north + cos_lat * narrowest * east * east) * 0.999999 - 1e-20
  end

  -- Goes down the quadtree, nearest square first, and leaves out those beyond the last hit.
  function meter.walk(allowance)
    local key, leaf = meta .. ":" .. name, max(need, 8)
    local function visit(first, size, south, west, height)
      local low, high = string.format("[%010x", first), string.format("(%010x\2", first + size - 1)
      local count = call("ZLEXCOUNT", key, low, high)
      spent = spent + 0.5
      if count <= leaf or size == 1 then
        if spent + count > allowance then return false end
        if count > 0 then examine(call("ZRANGEBYLEX", key, low, high)) end
        return true
      end
      size, height = size / 4, height / 2
      local top, right = south + height, west + 2 * height
      local bounds = {
        bound(south, west, height), bound(south, right, height),
        bound(top, west, height), bound(top, right, height),
      }
      for _ = 1, 4 do
        local best = 1
        for i = 2, 4 do
          if bounds[i] < bounds[best] then best = i end
        end
        if bounds[best] > (hits[need] and hits[need][meter.slot] or q.reach or 2) then break end
        bounds[best] = 9
        local y, x = best > 2 and top or south, best % 2 == 0 and right or west
        if not visit(first + (best - 1) * size, size, y, x, height) then return false end
      end
      return true
    end
    return visit(0, 2 ^ 40, -90, -180, 180)
  end

  return meter
end
