-- The tests of indexes/filters.py. Each function makes one that takes a row.
local tests = {}
local NULL = "\244\143\191\191" -- See storage/encoding.py.

-- Each of these makes a test of a member, which is false only if its row cannot match the lookup.
-- A second result of true says that it surely does.
local sieves = {}

function sieves.second(low)
  local too_low = below(low)
  return function(member) return not too_low(match(member, "\1([^\1]*)")) end
end

local function compile(node)
  return tests[node[1]](unpack(node, 2))
end

local function compile_all(nodes)
  local made = {}
  for i = 1, #nodes do made[i] = compile(nodes[i]) end
  return made
end

local function set_of(values)
  local set = {}
  for i = 1, #values do set[values[i]] = true end
  return set
end

function tests.among(position, values)
  local slot, set = slot_of(position), set_of(values)
  return function(row) return set[row[slot]] end
end

function tests.between(position, ranges)
  local slot, low, high = slot_of(position), unpack(ranges[1] or {"", ""})
  -- These common ranges need fewer comparisons. NULL is also what ends the range of a prefix.
  if #ranges == 1 and high == NULL then
    local too_low = below(low)
    return function(row) return row[slot] ~= NULL and not too_low(row[slot]) end
  elseif #ranges == 1 and high == low .. NULL then
    return function(row) return sub(row[slot], 1, #low) == low end
  end
  -- Each is made when it is first needed, since a long list may meet few rows.
  local lows, highs = {}, {}
  return function(row)
    local value = row[slot]
    for i = 1, #ranges do
      highs[i] = highs[i] or below(ranges[i][2])
      if highs[i](value) then
        lows[i] = lows[i] or below(ranges[i][1])
        return ranges[i][1] == "" or not lows[i](value)
      end
    end
  end
end

function tests.contains(position, text)
  local slot = slot_of(position)
  return function(row) return find(row[slot], text, 1, true) end
end

function tests.ends(position, text)
  local slot = slot_of(position)
  return function(row) return sub(row[slot], -#text) == text end
end

function tests.words(position, words)
  local slot, set = slot_of(position), set_of(words)
  return function(row)
    for word in string.gmatch(row[slot], " ([^ ]+)") do
      if set[word] then return true end
    end
  end
end

function tests.And(nodes)
  local children = compile_all(nodes)
  return function(row)
    for i = 1, #children do
      if not children[i](row) then return false end
    end
    return true
  end
end

function tests.Or(nodes)
  local children = compile_all(nodes)
  return function(row)
    for i = 1, #children do
      if children[i](row) then return true end
    end
  end
end

function tests.Xor(nodes)
  local children = compile_all(nodes)
  return function(row)
    local odd = false
    for i = 1, #children do
      if children[i](row) then odd = not odd end
    end
    return odd
  end
end

function tests.Not(node)
  local child = compile(node)
  return function(row) return not child(row) end
end

function tests.Related(positions, node)
  local child, own = compile(node), {}
  for i = 1, #positions do own[i] = slot_of(positions[i]) end
  return function(row)
    local joined, values = {whole = row.whole or row}, {}
    for slot = 1, width do joined[slot] = row[slot] end
    for i = 1, #own do values[i] = string.gmatch(row[own[i]] .. "\1", "([^\1]*)\1") end
    while true do
      for i = 1, #own do joined[own[i]] = values[i]() end
      if not joined[own[1]] then return false end
      if child(joined) then return true end
    end
  end
end

function tests.Unjoined(node)
  local child = compile(node)
  return function(row) return child(row.whole or row) end
end
