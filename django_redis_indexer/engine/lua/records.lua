-- Returns the number and the whole record of each row, or two nils. ARGV: their ids.
local large = require("large")
local call, sub, meta = redis.call, string.sub, KEYS[1]
local ids, known, numbers, found = meta .. ":ids", {}, {}, {}

-- The rows of a bulk write are often neighbours and in order, and then one range has them all.
if #ARGV > 1 then
  local range = call("ZRANGEBYLEX", ids, "[" .. ARGV[1], "(" .. ARGV[#ARGV] .. "\2", "LIMIT", "0", #ARGV)
  for i = 1, #range do known[sub(range[i], 1, -6)] = range[i] end
end

for i = 1, #ARGV do
  local id = ARGV[i]
  local member = known[id] or call("ZRANGEBYLEX", ids, "[" .. id .. "\1", "(" .. id .. "\2")[1]
  local number = member and sub(member, -4) or false
  found[2 * i - 1], found[2 * i] = number, false
  if number then numbers[#numbers + 1] = number end
end

if #numbers > 0 then
  local records, n = call("HMGET", meta .. ":rows", unpack(numbers)), 1
  for i = 2, #found, 2 do
    if found[i - 1] then found[i], n = large.restored(records[n], numbers[n], math.huge), n + 1 end
  end
end
return found
