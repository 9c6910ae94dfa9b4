-- Compares strings by their bytes, as sorted sets do. Lua's own <, > and table.sort follow the
-- server's locale, which a script can neither read nor set, so no script may use them on strings.

-- Six bytes as a number that sorts as they do. Zero pads a short text, and no cell holds one.
local function six_bytes(text, from)
  local a, b, c, d, e, f = byte(text, from, from + 5)
  if not f then a, b, c, d, e, f = a or 0, b or 0, c or 0, d or 0, e or 0, 0 end
  return ((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f
end

-- Also returns a length of prefix that they share.
local function less(a, b)
  for from = 1, #b, 6 do
    local x, y = six_bytes(a, from), six_bytes(b, from)
    if x ~= y then return x < y, from - 1 end
  end
  return false, #b
end

-- Makes less(text, bound) for testing many texts against one bound. It keeps the bound's bytes,
-- from after the prefix that the last text shared with it, since values such as URLs start alike.
local function below(bound)
  local skip, prefix = 0, ""
  local b1, b2, b3, b4, b5, b6 = byte(bound, 1, 6)
  return function(text)
    if skip == 0 or sub(text, 1, skip) == prefix then
      local a1, a2, a3, a4, a5, a6 = byte(text, skip + 1, skip + 6)
      if a1 ~= b1 then return (a1 or 0) < (b1 or 0) end
      if a2 ~= b2 then return (a2 or 0) < (b2 or 0) end
      if a3 ~= b3 then return (a3 or 0) < (b3 or 0) end
      if a4 ~= b4 then return (a4 or 0) < (b4 or 0) end
      if a5 ~= b5 then return (a5 or 0) < (b5 or 0) end
      if a6 ~= b6 then return (a6 or 0) < (b6 or 0) end
    end
    if text == bound then return false end
    local answer, shared = less(text, bound)
    skip, prefix = shared, sub(bound, 1, shared)
    b1, b2, b3, b4, b5, b6 = byte(bound, skip + 1, skip + 6)
    return answer
  end
end
