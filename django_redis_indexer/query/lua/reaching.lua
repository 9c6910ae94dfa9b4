-- The records of the members whose second part is at least a value, or 0 if there are too many.
-- ARGV: trusted, sorted set, the value, then the low and high of each range.
local key, too_low, kept, left = meta .. ":" .. ARGV[2], below(ARGV[3]), {}, min(budget, 500)
for i = 4, #ARGV, 2 do
  local members = call("ZRANGEBYLEX", key, ARGV[i], ARGV[i + 1], "LIMIT", "0", left)
  left = left - #members
  if left == 0 then return 0 end
  for j = 1, #members do
    if not too_low(match(members[j], "\1([^\1]*)")) then kept[#kept + 1] = members[j] end
  end
end
return records_of(kept)
