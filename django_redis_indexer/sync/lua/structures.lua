-- How entries are put into a partition's structures and taken out. See indexes/structures.py.
local call, meta = redis.call, KEYS[1]
local byte, char, find, rep, sub = string.byte, string.char, string.find, string.rep, string.sub
local floor = math.floor
local BLOCK_BYTES, POSTINGS_BYTES = 2016, 1000

local function to_bytes(number)
  return char(floor(number / 2 ^ 24), floor(number / 2 ^ 16) % 256, floor(number / 256) % 256, number % 256)
end

local function to_number(bytes)
  local a, b, c, d = byte(bytes, 1, 4)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- Fields of the metadata to add to, the structures that have changed, and blocks of columns.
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
    local block = blocks[field] or call("HGET", meta .. ":columns", field) or rep("\0", BLOCK_BYTES)
    local size = math.min(#values, BLOCK_BYTES - at)
    blocks[field] = sub(block, 1, at) .. sub(values, 1, size) .. sub(block, at + size + 1)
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

-- Compares bytes, since Lua's own < follows the server's locale.
local function is_before(block, at, posting)
  for i = 1, #posting do
    local a, b = byte(block, at + i), byte(posting, i)
    if a ~= b then return a < b end
  end
  return false
end

-- Returns a posting's term with its separator, the posting, the block in which it belongs, and the
-- bytes in that block before its place. A block is its term and then its postings, in order.
local function locate(name, head, number, tail)
  local key, cut = meta .. ":" .. name, find(head, "\1", 1, true)
  local term, posting = sub(head, 1, cut), sub(head, cut + 1) .. number .. tail
  local past = "(" .. term .. posting .. rep("\255", #posting + 1)
  local block = call("ZREVRANGEBYLEX", key, past, "[" .. term, "LIMIT", "0", "1")[1]
    or call("ZRANGEBYLEX", key, past, "(" .. sub(term, 1, -2) .. "\2", "LIMIT", "0", "1")[1]
  local low, high = 0, block and (#block - cut) / #posting or 0
  while low < high do
    local middle = floor((low + high) / 2)
    if is_before(block, cut + middle * #posting, posting) then low = middle + 1 else high = middle end
  end
  return term, posting, block, cut + low * #posting
end

local function splice(name, head, number, tail, adding)
  local key, term, posting, block, at = meta .. ":" .. name, locate(name, head, number, tail)
  local there = block ~= nil and sub(block, at + 1, at + #posting) == posting
  count("postings:" .. name, adding and 1 or -1)
  if there == adding then return end
  edited[name] = true
  local new = term .. posting
  if block then
    new = sub(block, 1, at) .. (adding and posting or "") .. sub(block, at + 1 + (there and #posting or 0))
    call("ZREM", key, block)
    count("size:" .. name, -1)
  end
  if #new - #term > POSTINGS_BYTES then
    local half = #term + floor((#new - #term) / #posting / 2) * #posting
    call("ZADD", key, "0", sub(new, 1, half), "0", term .. sub(new, half + 1))
    count("size:" .. name, 2)
  elseif #new > #term then
    call("ZADD", key, "0", new)
    count("size:" .. name, 1)
  end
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
  for field, block in pairs(blocks) do
    count("size:columns", call("HSET", meta .. ":columns", field, block))
  end
  for name in pairs(edited) do call("HSET", meta, "edited:" .. name, version) end
  for field, step in pairs(steps) do
    if step ~= 0 then call("HINCRBY", meta, field, string.format("%.0f", step)) end
  end
end
