-- Lua's < follows the server's locale, and sorted sets compare bytes.
local less = function(a, b) return a < b end
if not ("B" < "a" and "z" < "\195\169" and "a b" < "aa") then
  less = function(a, b)
    for i = 1, min(#a, #b) do
      local x, y = byte(a, i), byte(b, i)
      if x ~= y then return x < y end
    end
    return #a < #b
  end
end
