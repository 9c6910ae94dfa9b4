-- Reads ranges of a sorted set, which are given by their edges: each low, then its high.
local call, meta, sub = redis.call, KEYS[1], string.sub
local sets, spelled = {}, {}
local TOP = "\244\143\191\191"

-- Returns the edges as they are given, or those of each spelling that the set has: see AccessPath.
function sets.edges_of(name, spellings, ...)
  if spellings == "" then return {...} end
  if spelled[name .. spellings] then return spelled[name .. spellings] end
  local key, edges, steps, whole = meta .. ":" .. name, {}, unpack(cjson.decode(spellings))
  local function follow(prefix, position)
    if position > #steps then
      edges[#edges + 1] = prefix
      edges[#edges + 1] = prefix .. (whole and "\2" or TOP)
      return
    end
    for _, option in ipairs(steps[position]) do
      local text = prefix .. option[1]
      if call("ZLEXCOUNT", key, "[" .. text, "(" .. text .. TOP) > 0 then follow(text, position + option[2]) end
    end
  end
  follow("", 1)
  spelled[name .. spellings] = edges
  return edges
end

-- Returns the number of members, and the places of the ranges that have any.
function sets.count(key, edges)
  local count, used = 0, {}
  for i = 1, #edges, 2 do
    local here = call("ZLEXCOUNT", key, "[" .. edges[i], "(" .. edges[i + 1])
    if here > 0 then count, used[#used + 1] = count + here, i end
  end
  return count, used
end

function sets.numbers(key, edges, used)
  local numbers = {}
  for _, i in ipairs(used) do
    local members, n = call("ZRANGEBYLEX", key, "[" .. edges[i], "(" .. edges[i + 1]), #numbers
    for j = 1, #members do numbers[n + j] = sub(members[j], -4) end
  end
  return numbers
end

-- Returns the numbers of the first rows, and whether no others follow.
function sets.walk(key, edges, count, reverse, ties)
  local members = {}
  for step = 1, #edges, 2 do
    local i, left = reverse and #edges - step or step, count - #members
    if left == 0 then break end
    local low, high = "[" .. edges[i], "(" .. edges[i + 1]
    local found = reverse and call("ZREVRANGEBYLEX", key, high, low, "LIMIT", "0", left)
      or call("ZRANGEBYLEX", key, low, high, "LIMIT", "0", left)
    if #members == 0 then members = found else
      for j = 1, #found do members[#members + 1] = found[j] end
    end
  end
  local ended = #members < count
  if ties and not ended then
    local head = string.match(sub(members[count], 1, -6), "^.*\1")
    while #members > 0 and sub(members[#members], 1, #head) == head do members[#members] = nil end
  end
  for i = 1, #members do members[i] = sub(members[i], -4) end
  return members, ended
end

return sets
