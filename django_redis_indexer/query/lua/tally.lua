-- Each first part of a sorted set's members and how many have it, without reading the rows.
-- Answers 0 if there are too many. ARGV: trusted, sorted set, then ranges of the second part.
local key, found, from, n = meta .. ":" .. ARGV[2], {}, "-", 0
for _ = 1, 4000 / #ARGV do
  local member = call("ZRANGEBYLEX", key, from, "+", "LIMIT", "0", "1")[1]
  if not member then return found end
  local value, count = match(member, "^[^\1]*"), 0
  for i = 3, #ARGV, 2 do
    count = count + call("ZLEXCOUNT", key, "[" .. value .. "\1" .. ARGV[i], "(" .. value .. "\1" .. ARGV[i + 1])
  end
  if count > 0 then found[n + 1], found[n + 2], n = value, count, n + 2 end
  from = "[" .. value .. "\2"
end
return 0
