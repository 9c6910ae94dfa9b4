-- Returns the number and the record of each row, or two nils. ARGV: their ids.
local meta, found = KEYS[1], {}
for i = 1, #ARGV do
  local id = ARGV[i]
  local member = redis.call("ZRANGEBYLEX", meta .. ":ids", "[" .. id .. "\1", "(" .. id .. "\2")[1]
  local number = member and string.sub(member, -4) or false
  found[2 * i - 1], found[2 * i] = number, number and redis.call("HGET", meta .. ":rows", number)
end
return found
