-- Reads parts of a partition for snapshot.py, and the rows that have changed since its last call.
-- ARGV: the guard's; the version that the caller has; the most bytes of changed rows that it wants,
-- or nothing if it wants only their numbers; in a first call, the most changed rows to send; the
-- number of cells in a record. Then each operation, the number of its arguments, and those.
local partition = require("guard")
if not partition then return false end
local changes, large, sets = require("changes"), require("large"), require("sets")
local call, meta, budget = redis.call, KEYS[1], partition.budget
local find, sub, concat = string.find, string.sub, table.concat
local max, min = math.max, math.min
local version, size = unpack(call("HMGET", meta, "version", "size"))
size = (size or 0) + 0
local since, operations = ARGV[2], {}
local lag = since == "" and 0 or changes.time_of(version) - changes.time_of(since)

-- `shortest` is the source with the fewest rows. `lacks_posting_list` means that one was too long
-- to send. `complete` means that the reply has every row that the query needs, so it uses no array.
local shortest, lacks_posting_list, complete = nil, false, false

local function offer(source)
  if not shortest or source.count < shortest.count then shortest = source end
end

local function each_number(packed)
  local numbers = {}
  for at = 1, #packed, 4 do numbers[(at + 3) / 4] = sub(packed, at, at + 3) end
  return numbers
end

-- Records.

function operations.records(packed)
  return partition.first_records(each_number(packed))
end

-- Returns some cells of the first rows, joined; how many rows that is; and which have no record.
local function cells_of(numbers, positions, longest, most_bytes)
  local found, n, missing, has_large = {}, 0, {}, partition.has_large
  positions = large.positions_in(positions)
  local records = #numbers > 0 and call("HMGET", meta .. ":rows", unpack(numbers)) or {}
  for i = 1, #records do
    if most_bytes < 0 then return concat(found, "\0"), i - 1, missing end
    local record, stop, position = records[i], 0, -1
    if not record then record, missing[#missing + 1] = string.rep("\0", positions[#positions] + 1), i end
    for j = 1, #positions do
      local start
      for _ = position + 1, positions[j] do start, stop = stop + 1, find(record, "\0", stop + 1, true) or 0 end
      local value = sub(record, start, stop - 1)
      n, position = n + 1, positions[j]
      if has_large and sub(value, 1, 2) == "\2#" and math.floor(sub(value, 3)) <= longest then
        value = call("HGET", meta .. ":large", position .. ":" .. numbers[i]) or value
        most_bytes = most_bytes - #value
      end
      found[n] = value
    end
  end
  return concat(found, "\0"), #records, missing
end

function operations.cells(position, longest, packed)
  local found, _, missing = cells_of(each_number(packed), position, longest == "0" and math.huge or longest + 0, 1e6)
  return {found, missing}
end

-- Returns the rows' records if they are few, and otherwise some of their cells. Returns nothing if
-- their large cells would outweigh the postings of a common term.
local function rows_of(numbers, positions, records)
  local most_bytes = min(max(size, 50000), 1e6)
  local found
  if #numbers > budget then return nil end
  if #numbers <= records + 0 then
    found = partition.first_records(numbers, positions, most_bytes)
    if #found < #numbers then return nil end
    for i = 1, #found do found[i] = found[i] or "" end
  else
    local count, missing
    found, count, missing = cells_of(numbers, positions, math.huge, most_bytes)
    if count < #numbers or #missing > 0 then return nil end
  end
  complete = true
  return found
end

-- Sources: each holds every match.

local function each_once(sources)
  local seen, found = {}, {}
  for _, source in ipairs(sources) do
    for _, number in ipairs(source.list()) do
      if not seen[number] then seen[number], found[#found + 1] = true, number end
    end
  end
  return found
end

-- Returns the number of members in some ranges of a sorted set.
function operations.source(label, name, ...)
  local key, edges = meta .. ":" .. name, sets.edges_of(name, ...)
  local count, used = sets.count(key, edges)
  local function list() return sets.numbers(key, edges, used) end
  offer({label = label, count = count, list = list, is_range = true})
  return count
end

-- Returns the blocks of some terms, unless they are many. With a label, they are a source.
function operations.posting_list(label, name, is_simple, before, width, ...)
  local key, edges, blocks, left = meta .. ":" .. name, {...}, {}, 200
  if lacks_posting_list and label == "" and shortest then return false end -- It is likely not needed.
  for i = 1, #edges, 2 do
    local low, high = "[" .. edges[i], "(" .. edges[i + 1]
    local count = call("ZLEXCOUNT", key, low, high)
    -- One term's blocks are full, and a range's are mostly short.
    left = left - (edges[i + 1] == edges[i] .. "\2" and count > 1 and 10 * count or count)
    if left < 0 then
      lacks_posting_list = true
      return false
    end
    for _, block in ipairs(count > 0 and call("ZRANGEBYLEX", key, low, high) or {}) do blocks[#blocks + 1] = block end
  end
  local count = 0
  for _, block in ipairs(blocks) do count = count + (#block - find(block, "\1", 1, true)) / width end
  local function list()
    local numbers, n = {}, 0
    for _, block in ipairs(blocks) do
      for at = find(block, "\1", 1, true) + 1 + before, #block, width + 0 do
        n = n + 1
        numbers[n] = sub(block, at, at + 3)
      end
    end
    return numbers
  end
  if label ~= "" then offer({label = label, count = count, list = list, is_simple = is_simple ~= ""}) end
  return blocks
end

-- Called before the sources of each branch of an OR, and once more after the last, with the number
-- of branches. If every branch has a short source, their union becomes a source.
local branches = {}
function operations.branch(count, small)
  branches[#branches + 1], shortest = shortest or false, nil
  if count == "" or #branches ~= count + 1 then return false end
  local total = 0
  for i = 2, #branches do total = total + (branches[i] and branches[i].count or math.huge) end
  local function list() return each_once({unpack(branches, 2)}) end
  shortest = branches[1] or nil
  if total <= small + 0 then offer({label = "", count = total, list = list, is_range = true}) end
  return false
end

-- Returns the rows of the shortest source if it has at most `few`, or at most `small` where the
-- caller's arrays would first have to be loaded or brought up to date. If the caller has the rows of
-- that source as of the version `known`, only those that have changed since are read.
function operations.few(few, small, records, positions, label, known)
  if not shortest then return false end
  -- A new process has no arrays, but those of a table that is not much larger than the source are cheap.
  local is_new = since == "" and 8 * shortest.count < size
  local is_behind = lacks_posting_list or is_new or 4 * lag > shortest.count or lag < 0
  if shortest.count > (is_behind and small or few) + 0 then return false end
  local numbers = shortest.is_simple and shortest.list() or each_once({shortest})
  local changed = label == shortest.label and #numbers > records + 0 and changes.among(numbers, known, version)
  local found = rows_of(changed or numbers, positions, changed and -1 or records)
  return found and {concat(numbers), found, shortest.label, changed and concat(changed)} or false
end

-- Returns the numbers of the shortest source, if it is a range that is quicker to list than a
-- column is to go through.
function operations.list(share, small)
  if complete or not (shortest and shortest.is_range) then return false end
  local most = max(min(size * share, 10000), partition.has_large and small + 0 or 0)
  return shortest.count <= most and concat(shortest.list())
end

-- Walks some ranges in order. Returns the first rows' numbers; their records or cells, if
-- `positions` asks for any; and whether the ranges have ended. With `ties`, it leaves out rows that
-- tie with a later row, and gives up if fewer than `ties` remain. If the ranges are not `exact`, it
-- also gives up when a source has at most `short` rows, since sorting those is quicker.
function operations.walk(count, reverse, ties, exact, short, positions, records, name, ...)
  if complete or (exact == "" and shortest and shortest.count <= min(short + 0, size / 20)) then return false end
  local numbers, ended = sets.walk(meta .. ":" .. name, sets.edges_of(name, ...), count + 0, reverse ~= "", ties ~= "")
  if lacks_posting_list and positions == "" or not ended and #numbers < (tonumber(ties) or 0) then return false end
  return {concat(numbers), positions ~= "" and rows_of(numbers, positions, records) or false, ended and 1 or 0}
end

-- Sorted sets.

function operations.spell(name, spellings)
  return not complete and sets.edges_of(name, spellings)
end

-- For each low, high and end: the first members from low up to high, and if those are fewer than
-- `limit`, the next one before the end.
function operations.members(name, limit, ...)
  local key, edges, lists = meta .. ":" .. name, {...}, {}
  for i = 1, #edges, 3 do
    local list = call("ZRANGEBYLEX", key, "[" .. edges[i], "(" .. edges[i + 1], "LIMIT", "0", limit)
    if #list ~= limit + 0 then
      list[#list + 1] = call("ZRANGEBYLEX", key, "[" .. edges[i + 1], "(" .. edges[i + 2], "LIMIT", "0", "1")[1]
    end
    lists[#lists + 1] = list
  end
  return lists
end

-- Postings.

local blocks_left = 1000

-- Returns the blocks of some ranges, and how many of those are done. It goes on from the block that
-- holds `after`, since a write may have moved its start.
function operations.blocks(name, after, ...)
  local key, edges, blocks, done = meta .. ":" .. name, {...}, {}, 0
  while 2 * done < #edges and blocks_left >= 10 do
    local low, high = "[" .. edges[2 * done + 1], "(" .. edges[2 * done + 2]
    local from = done == 0 and after ~= "" and call("ZREVRANGEBYLEX", key, "[" .. after, low, "LIMIT", "0", "1")[1]
    local found = call("ZRANGEBYLEX", key, from and "[" .. from or low, high, "LIMIT", "0", blocks_left)
    for i = 1, #found do blocks[#blocks + 1] = found[i] end
    if #found < blocks_left then done = done + 1 end
    blocks_left = blocks_left - max(#found, 1)
  end
  return {blocks, done}
end

-- Returns the number of postings in some ranges. Before each range comes the field of its count.
function operations.count(name, width, ...)
  local key, edges, total = meta .. ":" .. name, {...}, 0
  local counts = key .. ":counts"
  for i = 1, #edges, 3 do
    local known, low = call("HGET", counts, edges[i]), "[" .. edges[i + 1]
    total = total + (known or 0)
    while low and not known do
      local blocks = call("ZRANGEBYLEX", key, low, "(" .. edges[i + 2], "LIMIT", "0", "32")
      low = nil
      for n, block in ipairs(blocks) do
        local cut = find(block, "\1", 1, true)
        local term, is_last = sub(block, 1, cut - 1), n == 32
        local counted = (is_last or blocks[n + 1] and sub(blocks[n + 1], 1, cut) == term .. "\1")
          and call("HGET", counts, term)
        total = total + (counted or (#block - cut) / width)
        if counted or is_last then
          low = counted and "[" .. term .. "\2" or "(" .. block
          break
        end
      end
    end
  end
  return total
end

-- As one string, since Redis takes longer to send many.
function operations.counts(name, most)
  local key = meta .. ":" .. name .. ":counts"
  return call("HLEN", key) <= most + 0 and concat(call("HGETALL", key), "\0")
end

function operations.field(name)
  return call("HGET", meta, name) or "0"
end

-- Names the last write in the log of new terms: see structures.lua.
local function newest_token(name)
  local token, born = unpack(call("HMGET", meta, "new-terms:" .. name, "born"))
  return token or "0:" .. (born or "")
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
  local terms = call("ZRANGEBYLEX", meta .. ":" .. name, low, "+", "LIMIT", "0", "2000")
  for i = 1, #terms do terms[i] = sub(terms[i], 1, (find(terms[i], "\1", 1, true))) end
  return {newest_token(name), concat(terms), #terms == 2000 and 1 or 0}
end

local replies, names, at = {}, {}, 6
while at <= #ARGV do
  local last, n = at + 1 + ARGV[at + 1], #replies + 1
  replies[n], names[n] = operations[ARGV[at]](unpack(ARGV, at + 2, last)), ARGV[at]
  at = last + 1
end

-- Returns the changed rows; or false if the reply is complete, 1 if no row has changed, or 0 if the
-- caller must drop its cached arrays.
local function changed()
  if complete then return false end
  if since == version then return 1 end
  if since == "" or lag <= 0 then return 0 end
  if ARGV[3] == "" then
    local found = changes.after(since, version, 20000)
    return found ~= 0 and found[1] == version and found or 0
  end
  if lag * partition.row_bytes > ARGV[3] + 0 then return 0 end
  local is_first = ARGV[4] ~= ""
  return changes.after(since, version, is_first and lag > ARGV[4] + 0 and 0 or budget, ARGV[5] + 0)
end

for n, name in ipairs(complete and names or {}) do
  if name == "posting_list" or name == "spell" then replies[n] = false end
end
return {version, size, partition.rows, budget, partition.row_bytes, changed(), replies}
