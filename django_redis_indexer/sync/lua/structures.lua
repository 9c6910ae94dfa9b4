-- How entries are put into a partition's structures and taken out. See indexes/structures.py.
local call, meta = redis.call, KEYS[1]
local byte, char, find, rep, sub = string.byte, string.char, string.find, string.rep, string.sub
local floor = math.floor
local BLOCK_BYTES, POSTINGS_BYTES = 2016, 1000
local PAST_POSTING = rep("\255", 13)

local function to_bytes(number)
  return char(floor(number / 2 ^ 24), floor(number / 2 ^ 16) % 256, floor(number / 256) % 256, number % 256)
end

local function to_number(bytes)
  local a, b, c, d = byte(bytes, 1, 4)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- Fields of the metadata to add to, the structures that have changed, and for each block of a
-- column its new values by their place. Editing a string at once would copy it for each row.
local steps, edited, blocks = {}, {}, {}

local function count(field, step)
  steps[field] = (steps[field] or 0) + step
end

-- Returns the field of the block that has a row's value, and the bytes in it before that value.
local function place(layer, number, width)
  local at = number * width
  return layer .. ":" .. floor(at / BLOCK_BYTES), at % BLOCK_BYTES
end

-- Writes the values of one row or of several in turn.
local function put(layer, number, width, values)
  edited[layer] = true
  while #values > 0 do
    local field, at = place(layer, number, width)
    local size, edits = math.min(#values, BLOCK_BYTES - at), blocks[field] or {}
    blocks[field], edits[at] = edits, sub(values, 1, size)
    number, values = number + size / width, sub(values, size + 1)
  end
end

-- Counts more or fewer rows with a value, and returns its code. No code is ever used again.
local function code_of(name, value, step)
  local values, names = meta .. ":" .. name, meta .. ":" .. name .. ":names"
  local code, rows = string.match(call("HGET", values, value) or "", "(%d+) (%d+)")
  if not code then
    if step < 0 then return 0 end
    code, rows = string.format("%d", call("HINCRBY", meta, "codes:" .. name, 1)), 0
    call("HSET", names, code, value)
    count("size:" .. name, 1)
  end
  if rows + step > 0 then
    call("HSET", values, value, code .. string.format(" %d", rows + step))
  else
    call("HDEL", values, value)
    call("HDEL", names, code)
    count("size:" .. name, -1)
  end
  return code + 0
end

-- Six bytes as a number, since Lua's own < on strings follows the server's locale.
local function six_bytes(text, from, to)
  local a, b, c, d, e, f = byte(text, from, from + 5 < to and from + 5 or to)
  return ((((a * 256 + (b or 0)) * 256 + (c or 0)) * 256 + (d or 0)) * 256 + (e or 0)) * 256 + (f or 0)
end

-- Returns the bytes of a block that come before a posting's place. No posting has over twelve.
local function position(block, cut, posting)
  local width = #posting
  local first, second = six_bytes(posting, 1, width), width > 6 and six_bytes(posting, 7, width)
  local low, high = 0, (#block - cut) / width
  local middle = high - 1 -- A new row's place is most often the last.
  while low < high do
    local at = cut + middle * width
    local own = six_bytes(block, at + 1, at + width)
    if own < first or (own == first and second and six_bytes(block, at + 7, at + width) < second) then
      low = middle + 1
    else
      high = middle
    end
    middle = floor((low + high) / 2)
  end
  return cut + low * width
end

-- The blocks of postings that this call has edited, by key and term: what Redis has of each, and
-- what it is to have. Bulk writes edit the same block many times.
local open = {}

local function save(key, name, term, block)
  local old, new, width = block.old, block.new, block.width
  if old == new then return end
  edited[name] = true
  if old then call("ZREM", key, old) end
  local bytes, size = #new - #term, old and -1 or 0
  local parts = math.ceil(bytes / width / floor(POSTINGS_BYTES / width))
  local step = parts > 1 and math.ceil(bytes / width / parts) * width or POSTINGS_BYTES
  for at = #term + 1, #new, step do
    call("ZADD", key, "0", parts == 1 and new or term .. sub(new, at, at + step - 1))
    size = size + 1
  end
  if size ~= 0 then count("size:" .. name, size) end
end

-- A block is its term, a separator, and then its postings in order. A posting belongs in the last
-- block that starts no later than it does, or else in the term's first.
local function block_for(key, term, posting)
  local past = "(" .. term .. posting .. PAST_POSTING
  return call("ZREVRANGEBYLEX", key, past, "[" .. term, "LIMIT", "0", "1")[1]
    or call("ZRANGEBYLEX", key, past, "(" .. sub(term, 1, -2) .. "\2", "LIMIT", "0", "1")[1]
end

local function splice(name, head, number, tail, adding)
  local key, cut = meta .. ":" .. name, find(head, "\1", 1, true)
  local term, posting = sub(head, 1, cut), sub(head, cut + 1) .. number .. tail
  local width, terms = #posting, open[name] or {}
  local block = terms[term]
  local at = block and position(block.new, cut, posting)
  -- Only between two of its postings is it sure to be this block's, unless there is no other.
  if block and not (block.alone or (at > cut and at < #block.new)) then
    save(key, name, term, block)
    block = nil
  end
  if not block then
    local old = block_for(key, term, posting)
    block = {old = old, new = old or term, width = width, alone = not old}
    open[name], terms[term], at = terms, block, position(block.new, cut, posting)
  end
  count("postings:" .. name, adding and 1 or -1)
  local text = block.new
  if (sub(text, at + 1, at + width) == posting) == adding then return end
  block.new = sub(text, 1, at) .. (adding and posting or "") .. sub(text, at + 1 + (adding and 0 or width))
end

-- A version is a time in microseconds, so that a Redis which has gone back to a snapshot never
-- gives an old version a new meaning. Returns the last one, and the new one.
local function next_version()
  local time, last = call("TIME"), call("HGET", meta, "version") or "0"
  local version = string.format("%.0f", math.max(time[1] * 1e6 + time[2], last + 1))
  -- A full Redis refuses a script's first write and no later one, so this must come first.
  call("HSET", meta, "version", version)
  return last, version
end

local function finish(version)
  for name, terms in pairs(open) do
    for term, block in pairs(terms) do save(meta .. ":" .. name, name, term, block) end
  end
  for field, edits in pairs(blocks) do
    local block = call("HGET", meta .. ":columns", field) or rep("\0", BLOCK_BYTES)
    local places, parts, done = {}, {}, 0
    for at in pairs(edits) do places[#places + 1] = at end
    table.sort(places)
    for i, at in ipairs(places) do
      parts[2 * i - 1], parts[2 * i], done = sub(block, done + 1, at), edits[at], at + #edits[at]
    end
    parts[#parts + 1] = sub(block, done + 1)
    count("size:columns", call("HSET", meta .. ":columns", field, table.concat(parts)))
  end
  for name in pairs(edited) do call("HSET", meta, "edited:" .. name, version) end
  for field, step in pairs(steps) do
    if step ~= 0 then call("HINCRBY", meta, field, string.format("%.0f", step)) end
  end
end
