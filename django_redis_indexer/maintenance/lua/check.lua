-- Returns the name of a structure that lacks ("+") or has ("-") one of some rows' entries, if any
-- does, or 0 if a write is unfinished. ARGV, in threes: "row", its number and its record; or a
-- check, the name of a structure and an entry of that row. A row that has changed is passed over.
-- "any" is like "row", but does not compare the record.
local structures = require("engine/structures")
local call, meta = redis.call, KEYS[1]
local sub = string.sub

if call("HEXISTS", meta, "unfinished") == 1 then return 0 end
local checks, number = {}, nil

checks["+member"] = function(name, member)
  local key = meta .. ":" .. name
  -- Writers would never find a second row with the same id.
  local id = name == "ids" and sub(member, 1, -6)
  if id and call("ZLEXCOUNT", key, "[" .. id .. "\1", "(" .. id .. "\2") > 1 then return false end
  return call("ZSCORE", key, member) == "0"
end

checks["+posting"] = function(name, entry)
  local cut = string.find(entry, "\1", 1, true)
  local block, width = structures.block_for(meta .. ":" .. name, sub(entry, 1, cut), entry), #entry - cut
  return block and select(2, structures.position(block, cut, #block, width, structures.order_of(entry, cut, width)))
end

checks["-posting"] = function(...) return not checks["+posting"](...) end

for i = 1, #ARGV, 3 do
  if ARGV[i] == "row" then
    number = (call("HGET", meta .. ":rows", ARGV[i + 1]) or "") == ARGV[i + 2] and ARGV[i + 1]
  elseif ARGV[i] == "any" then
    number = ARGV[i + 1]
  elseif number and not checks[ARGV[i]](ARGV[i + 1], ARGV[i + 2]) then
    return ARGV[i + 1]
  end
end
return false
