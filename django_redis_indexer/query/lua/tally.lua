-- Each first part of a sorted set's members and how many have it, without reading the rows.
-- Answers 0 if there are too many. ARGV: trusted, sorted set, then ranges of the second part.
local key, values, counts = meta .. ":" .. ARGV[2], {}, {}
local member, rank = call("ZRANGE", key, "0", "0")[1], 0
while member do
  if #values * #ARGV > 3000 then return 0 end
  local value, count = match(member, "^[^\1]*"), 0
  local low = "[" .. value .. "\1"
  member = call("ZRANGEBYLEX", key, "[" .. value .. "\2", "+", "LIMIT", "0", "1")[1]
  for i = 3, #ARGV, 2 do
    count = count + call("ZLEXCOUNT", key, low .. ARGV[i], "(" .. value .. "\1" .. ARGV[i + 1])
  end
  if #ARGV == 2 then
    count = (member and call("ZRANK", key, member) or call("ZCARD", key)) - rank
    rank = rank + count
  end
  values[#values + 1], counts[#values + 1] = value, count
end
return {values, counts}
