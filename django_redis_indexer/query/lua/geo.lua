-- The tests and the measure of indexes/geo.py.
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

function measures.distance(position, name, lat, lon, centre)
  local slot, haversine = slot_of(position), haversine_from(lat, lon)
  local meter = {descending = false, worth = 2}

  function meter.value(row) return haversine(row[slot]) end

  -- Looks further each time that the filter leaves too few.
  function meter.walk(allowance)
    local want = need
    while true do
      local members, radius, work = nearest_members(
        meta .. ":" .. name, lat, lon, centre, q.reach, want, allowance - spent)
      spent = spent + (work or allowance - spent)
      if not members or spent + #members > allowance then return false end
      examine(members, {})
      local last = hits[need]
      if not radius or last and last[meter.slot] <= (radius + ROUGH) ^ 2 then return true end
      want = want * 4
    end
  end

  return meter
end
