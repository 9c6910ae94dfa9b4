-- The records of a term's last postings, which start with a rank, and of any that tie with them;
-- or 0 if they are too many. ARGV: trusted, postings, the term, how many.
local key, term, want = meta .. ":" .. ARGV[2], ARGV[3], ARGV[4] + 0
local numbers, high, least = {}, "(" .. term .. "\2", nil
while true do
  local block = call("ZREVRANGEBYLEX", key, high, "[" .. term .. "\1", "LIMIT", "0", "1")[1]
  if not block then return records_of(numbers) end
  for at = #block - 11, #term + 2, -12 do
    local count = #numbers + 1
    if count >= want then
      local rank = sub(block, at, at + 7)
      if least and rank ~= least then return records_of(numbers) end
      if count > min(want + 40, budget) then return 0 end
      least = rank
    end
    numbers[count] = sub(block, at + 8, at + 11)
  end
  high = "(" .. block
end
