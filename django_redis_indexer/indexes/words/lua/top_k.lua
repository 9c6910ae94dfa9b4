-- Ranks a search for a few rare words in one field. Returns its statistics; records that include
-- the best rows; and for each word, those rows' postings as two 32-bit halves. Returns 0 if that
-- would take long, and then Python ranks the postings. ARGV: trusted, postings, the field's total
-- length, how many rows, how many postings; the factors for a text that begins with a word, for a
-- text that is the word, and for accents; then the words.
local partition = require("engine/guard")
if not partition then return false end
local call, meta, budget = redis.call, KEYS[1], partition.budget
local byte, find, sub = string.byte, string.find, string.sub
local max, min = math.max, math.min

local key, want, most, WIDTH, MAX_SEEKS = meta .. ":" .. ARGV[2], ARGV[4] + 0, ARGV[5] + 0, 12, 60
local PAST_POSTING = string.rep("\255", WIDTH)
local statistics, lists = {partition.rows, (call("HGET", meta, ARGV[3]) or 0) + 0}, {}

local function blocks_of(word)
  return call("ZRANGEBYLEX", key, "[" .. word .. "\1", "(" .. word .. "\2")
end

-- A word has a stored count if it has several blocks. Those are read only where they are needed.
for n, count in ipairs(call("HMGET", key .. ":counts", unpack(ARGV, 9))) do
  local word = ARGV[n + 8]
  local list = {word = word, first = #word + 2, count = (count or 0) + 0, last = -1, found = {}}
  list.blocks = not count and blocks_of(word)
  for _, block in ipairs(list.blocks or {}) do list.count = list.count + (#block - #word - 1) / WIDTH end
  lists[n], statistics[n + 2] = list, list.count
end
local words = {unpack(lists)}
table.sort(lists, function(a, b) return a.count < b.count end)
local rarest, numbers = lists[1], {}
if rarest.count > most or min(rarest.count, lists[#lists].count * WIDTH / 1000) > MAX_SEEKS then return 0 end
rarest.blocks = rarest.blocks or blocks_of(rarest.word)

local function number_at(block, at)
  local a, b, c, d = byte(block, at, at + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- Tells whether a list has a row. Callers ask for rising numbers, so a block serves up to its last.
-- Searching for the number's last two bytes, which are seldom zeros, is several times quicker than
-- a binary search in Lua.
local function has(list, number, bytes)
  if number > list.last then
    local term = list.word .. "\1"
    list.block = list.blocks and not list.blocks[2] and list.blocks[1]
      or call("ZREVRANGEBYLEX", key, "[" .. term .. bytes .. PAST_POSTING, "[" .. term, "LIMIT", "0", "1")[1]
    if not list.block then return false end
    list.last = number_at(list.block, #list.block - WIDTH + 1)
  end
  local block, at, ending = list.block, list.first + 1, sub(bytes, 3)
  repeat
    at = find(block, ending, at + 1, true)
    if not at then return false end
  until (at - 2 - list.first) % WIDTH == 0 and number_at(block, at - 2) == number
  list.found[number] = sub(block, at + 2, at + 9)
  return true
end

if #lists > 1 then
  for _, block in ipairs(rarest.blocks) do
    for at = rarest.first, #block, WIDTH do
      local number, bytes, n = number_at(block, at), sub(block, at, at + 3), 2
      while lists[n] and has(lists[n], number, bytes) do n = n + 1 end
      if not lists[n] then
        numbers[#numbers + 1], rarest.found[number] = bytes, sub(block, at + 4, at + 11)
      end
    end
  end
else
  -- A row's rank falls as this cost rises, whatever the word's idf. The least costs are kept in order.
  local costs, limit, slope = {}, math.huge, 0.9 * max(statistics[1], 1) / max(statistics[2], 1)
  local at_start, whole_field, accented = ARGV[6] + 0, ARGV[7] + 0, ARGV[8] + 0
  for _, block in ipairs(rarest.blocks) do
    for at = rarest.first, #block, WIDTH do
      local a, b, c, d, flags = byte(block, at + 4, at + 8)
      local low = b % 16
      local length = (low * 256 + c) * 256 + d
      local cost = 1 + (0.3 + length * slope) / (a * 16 + (b - low) / 16)
      if flags >= 32 then
        if flags >= 128 then cost = cost / accented end
        if flags % 64 >= 32 then cost = cost / (flags % 32 >= 16 and whole_field or at_start) end
      end
      if cost <= limit then
        local n = #costs
        while n > 0 and costs[n] > cost do costs[n + 1], numbers[n + 1], n = costs[n], numbers[n], n - 1 end
        costs[n + 1], numbers[n + 1] = cost, sub(block, at, at + 3)
        rarest.found[number_at(block, at)] = sub(block, at + 4, at + 11)
        limit = (costs[want] or limit) * (1 + 1e-9)
        while costs[#costs] > limit do costs[#costs], numbers[#numbers] = nil, nil end
        if #costs > want + 100 then return 0 end -- The texts are so alike that many will tie.
      end
    end
  end
end
if #numbers > min(want + 40, budget) then return 0 end
local reply = {statistics, false}
for n, list in ipairs(words) do
  local found = {}
  for i = 1, #numbers do
    local posting = list.found[number_at(numbers[i], 1)]
    found[2 * i - 1], found[2 * i] = number_at(posting, 1), number_at(posting, 5)
  end
  reply[n + 2] = found
end
reply[2] = partition.records_of(numbers)
return reply[2] ~= 0 and reply or 0
