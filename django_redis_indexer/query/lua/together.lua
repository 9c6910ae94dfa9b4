-- The statistics of a search and the records that have all its words, or 0 if they are too many.
-- ARGV: trusted, the sorted set of postings, the name of the field's total length, the words.
local key, numbers, words = meta .. ":" .. ARGV[2], {row_count + 0}, {}
numbers[2] = (call("HGET", meta, ARGV[3]) or 0) + 0
for i = 4, #ARGV do
  numbers[i - 1] = call("ZLEXCOUNT", key, "[" .. ARGV[i], "(" .. ARGV[i] .. "\2")
  words[i - 3] = i
end
table.sort(words, function(a, b) return numbers[a - 1] < numbers[b - 1] end)
if numbers[words[1] - 1] > 3000 then return 0 end

-- A row's postings differ only in their word, so the rarest word's say which others to look up.
local word = ARGV[words[1]]
local members = call("ZRANGEBYLEX", key, "[" .. word, "(" .. word .. "\2")
for n = 2, #words do
  if #members == 0 then break end
  local from, kept = #word + 1, {}
  word = ARGV[words[n]]
  for i = 1, #members do members[i] = word .. sub(members[i], from) end
  local scores = call("ZMSCORE", key, unpack(members))
  for i = 1, #members do
    if scores[i] then kept[#kept + 1] = members[i] end
  end
  members = kept
end
return #members <= budget / 4 and {numbers, records_of(members)} or 0
