-- Returns the name of a structure that lacks ("+") or has ("-") one of some rows' entries, if any
-- does. ARGV is as for write.lua, with nothing before the operations. A row whose record has
-- changed is passed over.
local checks, number = {}, nil

local seen = {} -- Blocks of columns.

local function word_at(layer, width)
  local field, at = place(layer, to_number(number), width)
  seen[field] = seen[field] or call("HGET", meta .. ":columns", field) or rep("\0", BLOCK_BYTES)
  return sub(seen[field], at + 1, at + width)
end

checks["+member"] = function(name, member)
  local key = meta .. ":" .. name
  -- Writers would never find a second row with the same id.
  if name == "ids" and call("ZLEXCOUNT", key, "[" .. member, "(" .. sub(member, 1, -2) .. "\2") > 1 then
    return false
  end
  return call("ZSCORE", key, member .. number) == "0"
end

checks["+posting"] = function(name, head, tail)
  local cut = find(head, "\1", 1, true)
  local posting = sub(head, cut + 1) .. number .. tail
  local block = block_for(meta .. ":" .. name, sub(head, 1, cut), posting)
  local at = block and position(block, cut, posting)
  return block and sub(block, at + 1, at + #posting) == posting
end

checks["-posting"] = function(...) return not checks["+posting"](...) end

checks["+value"] = function(name, value)
  local code = string.match(call("HGET", meta .. ":" .. name, value) or "", "%d+")
  return code and call("HGET", meta .. ":" .. name .. ":names", code) == value
    and word_at(name .. ":0", 4) == string.reverse(to_bytes(code + 0))
end

for i = 1, #ARGV, 4 do
  if ARGV[i] == "row" then
    number = (call("HGET", meta .. ":rows", ARGV[i + 2]) or "") == ARGV[i + 3] and ARGV[i + 2]
  elseif number and not checks[ARGV[i]](ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]) then
    return ARGV[i + 1]
  end
end
return false
