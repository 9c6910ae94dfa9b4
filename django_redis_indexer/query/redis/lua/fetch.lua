-- Reads parts of a partition for snapshot.py, and the records of the rows that have changed since
-- its last call. Answers nil if those are too many to list.
-- ARGV: trusted, the version of that call, then each operation, its number of arguments, and those.
local partition = require("guard")
if not partition then return false end
local call, meta, budget = redis.call, KEYS[1], partition.budget
local byte, find, match, sub = string.byte, string.find, string.match, string.sub
local max, min = math.max, math.min

local version, size, born = unpack(call("HMGET", meta, "version", "size", "born"))
version, size = version or "0", (size or 0) + 0
local BLOCK_BYTES, MAX_CHANGED = 2016, 4 * budget
local SHORT_LIST = 50000 -- As in selection.py.
local concat, operations = table.concat, {}

-- The rows whose records go with the reply. If it is `complete` they include every match, and if
-- it is `narrowed` some operation has listed few enough rows that no other needs to.
local wanted, complete, narrowed = {}, false, false

local logs = {}
local function changed_since(old)
  if old == version then return {} end
  if logs[old] == nil then
    local writes, numbers, seen = call("ZRANGEBYSCORE", meta .. ":changes", "(" .. old, "+inf"), {}, {}
    local whole = #writes > 0 and sub(writes[1], 1, #old + 1) == old .. ":"
    for _, write in ipairs(whole and writes or {}) do
      for at = find(write, ":", 1, true) + 1, #write, 4 do
        local number = sub(write, at, at + 3)
        if not seen[number] then seen[number], numbers[#numbers + 1] = true, number end
      end
      if #numbers > MAX_CHANGED then break end
    end
    logs[old] = whole and #numbers <= MAX_CHANGED and numbers
  end
  return logs[old]
end

-- After a restore of the database, a new build may have the keys of an earlier one.
local function edited(name)
  return call("HGET", meta, "edited:" .. name) or born
end

local blocks_left = 2000

operations.edited = edited

function operations.field(name)
  return call("HGET", meta, name) or "0"
end

function operations.hash(name, ...)
  return call("HMGET", meta .. ":" .. name, ...)
end

-- As one string, since Redis takes longer to send many.
function operations.whole_hash(name, most)
  local key = meta .. ":" .. name
  return call("HLEN", key) <= most + 0 and concat(call("HGETALL", key), "\0")
end

-- Checks a layer that the caller keeps. Returns 1 if it is current, 0 if too much would need patching, or
-- when it was last edited, the numbers of the rows that may differ, and their values.
function operations.layer(name, width, token, checked)
  if complete then return false end
  local now = edited(name)
  if now == token then return 1 end
  local numbers = changed_since(checked)
  if not numbers or #numbers > blocks_left then return 0 end
  blocks_left = blocks_left - #numbers
  local values, zero = {}, string.rep("\0", width)
  for i = 1, #numbers do
    local a, b, c, d = byte(numbers[i], 1, 4)
    local at = (((a * 256 + b) * 256 + c) * 256 + d) * width
    local block = call("HGET", meta .. ":columns", name .. ":" .. math.floor(at / BLOCK_BYTES))
    values[i] = block and sub(block, at % BLOCK_BYTES + 1, at % BLOCK_BYTES + width) or zero
  end
  return {now, concat(numbers), concat(values)}
end

-- Returns 1 if the caller's copy is current; or when they were last edited, the blocks of some
-- ranges, and how many of those are done. It goes on from the block that holds `after`, since a
-- write may have moved its start.
-- If the blocks have at most `few` postings, every match is among them. With a `share`, the caller
-- can do without them, and does not want more than that share of all rows.
function operations.postings(name, token, after, few, share, before, width, ...)
  local key, now, edges, blocks, done = meta .. ":" .. name, edited(name), {...}, {}, 0
  if now == token then return 1 end
  if share ~= "" and (complete or call("ZLEXCOUNT", key, ...) > math.ceil(size * share * width / 1000)) then
    return false
  end
  while 2 * done < #edges and blocks_left >= 10 do
    local low, high = edges[2 * done + 1], edges[2 * done + 2]
    local from = done == 0 and after ~= "" and call("ZREVRANGEBYLEX", key, "[" .. after, low, "LIMIT", "0", "1")[1]
    local found = call("ZRANGEBYLEX", key, from and "[" .. from or low, high, "LIMIT", "0", blocks_left)
    if #blocks == 0 then blocks = found else
      for i = 1, #found do blocks[#blocks + 1] = found[i] end
    end
    if #found < blocks_left then done = done + 1 end
    blocks_left = blocks_left - max(#found, 1)
  end
  local more = 2 * done < #edges
  if more and #blocks == 0 then return {now, blocks, done} end
  few, width = min(few + 0, budget), width + 0
  narrowed = narrowed or (few > 0 and #blocks <= SHORT_LIST * width / 1000)
  if few > 0 and #blocks <= few and not (complete or more) then
    local count = 0
    for _, block in ipairs(blocks) do count = count + (#block - find(block, "\1", 1, true)) / width end
    complete = count <= few
    for _, block in ipairs(complete and blocks or {}) do
      for at = find(block, "\1", 1, true) + 1 + before, #block, width do
        wanted[#wanted + 1] = sub(block, at, at + 3)
      end
    end
  end
  return {now, blocks, done}
end

-- Names the last write in the log of new terms: see sync/lua/structures.lua.
local function newest_token(name)
  return call("HGET", meta, "new-terms:" .. name) or "0:" .. (born or "")
end

-- Checks a vocabulary that the caller read between the writes `first` and `last`. Returns 1 if it
-- lacks no term; or the newest token, and the log's first members since, unless it lacks either write.
function operations.new_terms(name, first, last)
  local key, now = meta .. ":" .. name .. ":new-terms", newest_token(name)
  if now == first and now == last then return 1 end
  local from = call("ZSCORE", key, "\255" .. last) and call("ZSCORE", key, "\255" .. first)
  return {now, from and concat(call("ZRANGEBYSCORE", key, "(" .. from, "+inf", "LIMIT", "0", "2000"), "\1")}
end

-- Returns the token of the log, the terms from `low` on, each ended by \1, and whether more follow.
function operations.terms(name, low)
  if blocks_left < 10 then return {newest_token(name), "", 1} end
  local terms = call("ZRANGEBYLEX", meta .. ":" .. name, low, "+", "LIMIT", "0", blocks_left)
  local more = #terms == blocks_left
  blocks_left = blocks_left - #terms
  for i = 1, #terms do terms[i] = sub(terms[i], 1, (find(terms[i], "\1", 1, true))) end
  return {newest_token(name), concat(terms), more and 1 or 0}
end

local spelled = {}

-- Returns the edges of each spelling that a sorted set has: see text/casing.py.
function operations.spell(name, spellings)
  if spelled[name .. spellings] then return spelled[name .. spellings] end
  local key, edges, steps, whole = meta .. ":" .. name, {}, unpack(cjson.decode(spellings))
  local function follow(prefix, position)
    if position > #steps then
      edges[#edges + 1] = prefix
      edges[#edges + 1] = prefix .. (whole and "\2" or "\244\143\191\191")
      return
    end
    for _, option in ipairs(steps[position]) do
      local text = prefix .. option[1]
      if call("ZLEXCOUNT", key, "[" .. text, "(" .. text .. "\244\143\191\191") > 0 then
        follow(text, position + option[2])
      end
    end
  end
  follow("", 1)
  spelled[name .. spellings] = edges
  return edges
end

local function edges_of(name, spellings, ...)
  return spellings == "" and {...} or operations.spell(name, spellings)
end

function operations.count(name, ...)
  local edges, count = edges_of(name, ...), 0
  for i = 1, #edges, 2 do
    count = count + call("ZLEXCOUNT", meta .. ":" .. name, "[" .. edges[i], "(" .. edges[i + 1])
  end
  return count
end

-- Returns the numbers of the rows in some ranges of a sorted set, unless they are many.
function operations.ranges(share, few, name, ...)
  if complete then return false end
  local key, edges, count, numbers = meta .. ":" .. name, edges_of(name, ...), 0, {}
  few = min(few + 0, budget)
  local most, used = max(few, narrowed and 0 or min(size * share, 10000)), {}
  for i = 1, #edges, 2 do
    local here = call("ZLEXCOUNT", key, "[" .. edges[i], "(" .. edges[i + 1])
    if here > 0 then count, used[#used + 1] = count + here, i end
    if count > most then return false end
  end
  complete, narrowed = count <= few, true
  if complete then numbers = wanted end
  for _, i in ipairs(used) do
    local members, n = call("ZRANGEBYLEX", key, "[" .. edges[i], "(" .. edges[i + 1]), #numbers
    for j = 1, #members do numbers[n + j] = sub(members[j], -4) end
  end
  return not complete and concat(numbers)
end

-- Returns the numbers of the first rows in some ranges, and whether no others follow. With `ties`,
-- it leaves out those that tie with a row that follows. With `enough`, no more rows are needed.
function operations.walk(count, reverse, ties, enough, name, ...)
  if complete or (narrowed and enough == "") then return false end
  local key, edges, members = meta .. ":" .. name, edges_of(name, ...), {}
  count = count + 0
  for step = 1, #edges, 2 do
    local i, left = reverse == "" and step or #edges - step, count - #members
    if left == 0 then break end
    local low, high = "[" .. edges[i], "(" .. edges[i + 1]
    local found = reverse == "" and call("ZRANGEBYLEX", key, low, high, "LIMIT", "0", left)
      or call("ZREVRANGEBYLEX", key, high, low, "LIMIT", "0", left)
    if #members == 0 then members = found else
      for j = 1, #found do members[#members + 1] = found[j] end
    end
  end
  local ended = #members < count
  if ties ~= "" and not ended then
    local head = match(sub(members[count], 1, -6), "^.*\1")
    while #members > 0 and sub(members[#members], 1, #head) == head do members[#members] = nil end
  end
  for i = 1, #members do members[i] = sub(members[i], -4) end
  if enough ~= "" and #members <= budget and (ended or #members >= enough + 0) then
    complete, wanted = true, members
    return false
  end
  return {concat(members), ended and 1 or 0}
end

function operations.records(numbers)
  local list = {}
  for at = 1, #numbers, 4 do list[#list + 1] = sub(numbers, at, at + 3) end
  return call("HMGET", meta .. ":rows", unpack(list))
end

local changed = {}
if ARGV[2] ~= "" then changed = changed_since(ARGV[2]) end
if not changed then return false end

local replies, at = {}, 3
while at <= #ARGV do
  local last = at + 1 + ARGV[at + 1]
  replies[#replies + 1] = operations[ARGV[at]](unpack(ARGV, at + 2, last))
  at = last + 1
end

local records = {}
for i = 1, #changed do wanted[#wanted + 1] = changed[i] end
for i = 1, #wanted, 2000 do
  records[#records + 1] = call("HMGET", meta .. ":rows", unpack(wanted, i, min(i + 1999, #wanted)))
end
return {version, size, partition.rows, edited("codes"), budget, complete, concat(wanted), #changed, records, replies}
