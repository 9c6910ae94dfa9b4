-- How entries are put into a partition's structures and taken out. See structures.py.
local call, meta = redis.call, KEYS[1]
local byte, char, rep, sub = string.byte, string.char, string.rep, string.sub
local floor, concat = math.floor, table.concat
local BLOCK_BYTES, POSTINGS_BYTES = 2016, 1000

local function to_bytes(number)
  return char(floor(number / 2 ^ 24), floor(number / 2 ^ 16) % 256, floor(number / 256) % 256, number % 256)
end

local function to_number(bytes, at)
  local a, b, c, d = byte(bytes, at, at + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- The amounts to add to fields of the metadata.
local steps = {}
-- By the name of their postings, the terms that are new (true) or that no row has any more (false).
local changed_terms = {}
local KEPT_TERMS = 10000 -- Members of the log of new terms.

local function count(field, step)
  steps[field] = (steps[field] or 0) + step
end

-- Columns.

-- Returns the field of the block that has a row's value, and the bytes in it before that value.
local function place(limb, number, width)
  local at = number * width
  return limb .. ":" .. floor(at / BLOCK_BYTES), at % BLOCK_BYTES
end

-- The block that is being edited: its field, its old bytes, and the parts that replace the first
-- `done` of them. Lua hashes every string that it makes, so a block is joined only once.
local open_field, open_block, open_parts, done

local function close_block()
  if not open_field then return end
  open_parts[#open_parts + 1] = sub(open_block, done + 1)
  count("size:columns", call("HSET", meta .. ":columns", open_field, concat(open_parts)))
  open_field = nil
end

-- Writes the values of one row or of several in turn. It is quickest with rising numbers.
local function put(limb, number, width, values)
  while #values > 0 do
    local field, at = place(limb, number, width)
    if field ~= open_field or at < done then
      close_block()
      open_block = call("HGET", meta .. ":columns", field) or rep("\0", BLOCK_BYTES)
      open_field, open_parts, done = field, {}, 0
    end
    local size, parts = math.min(#values, BLOCK_BYTES - at), #open_parts
    open_parts[parts + 1], open_parts[parts + 2] = sub(open_block, done + 1, at), sub(values, 1, size)
    done, number, values = at + size, number + size / width, sub(values, size + 1)
  end
end

-- Postings. A block is its term and a separator, which take `cut` bytes, then postings in order.

-- Returns the posting after `at` bytes as two numbers, since Lua's own < on strings follows the
-- server's locale. A posting has from four bytes to twelve.
local function order_of(text, at, width)
  local a, b, c, d, e, f, g, h, i, j, k, l = byte(text, at + 1, at + width)
  local first = ((((a * 256 + b) * 256 + c) * 256 + d) * 256 + (e or 0)) * 256 + (f or 0)
  if not g then return first, 0 end
  return first, ((((g * 256 + (h or 0)) * 256 + (i or 0)) * 256 + (j or 0)) * 256 + (k or 0)) * 256 + (l or 0)
end

-- Returns the bytes of a block that come before a posting's place, and whether it is there.
-- Only the first `size` bytes are searched.
local function position(block, cut, size, width, first, second)
  local low, high = 0, (size - cut) / width
  local middle = high - 1 -- A new row's place is most often the last.
  while low < high do
    local own, rest = order_of(block, cut + middle * width, width)
    if own == first and rest == second then return cut + middle * width, true end
    if own < first or (own == first and rest < second) then low = middle + 1 else high = middle end
    middle = low + high
    middle = (middle - middle % 2) / 2
  end
  return cut + low * width, false
end

-- A posting belongs in the last block that starts no later than it does, or else in the term's
-- first. Returns that block if the term has any, and true in the second case.
local function block_for(key, term, entry)
  local past = "(" .. entry .. "\255\255\255\255\255\255\255\255\255\255\255\255\255"
  local block = call("ZREVRANGEBYLEX", key, past, "[" .. term, "LIMIT", "0", "1")[1]
  if block then return block, false end
  return call("ZRANGEBYLEX", key, past, "(" .. sub(term, 1, -2) .. "\2", "LIMIT", "0", "1")[1], true
end

-- The log of new terms, from which a process updates a vocabulary.

-- Each write has the next number as its score, and a marker: \255, which sorts after its terms, and
-- its token. A marker shows that the log reaches back to that write, and that Redis has not gone
-- back to a time before it. A write that only removes terms has one too, since going back to before
-- it would restore terms that a vocabulary may lack.
local function log_terms(name, terms, version)
  local key, field = meta .. ":" .. name .. ":new-terms", "new-terms:" .. name
  local last, born = unpack(call("HMGET", meta, field, "born"))
  last = last or "0:" .. (born or "")
  local number = string.match(last, "%d+") + 1
  local token = string.format("%d:%s", number, string.match(version, ":(%d+)"))
  local scored, gone = {number - 1, "\255" .. last, number, "\255" .. token}, {}
  for term, is_new in pairs(terms) do
    local n = #scored
    if is_new then scored[n + 1], scored[n + 2] = number, term else gone[#gone + 1] = term end
  end
  call("ZADD", key, unpack(scored))
  if #gone > 0 then call("ZREM", key, unpack(gone)) end
  call("ZREMRANGEBYRANK", key, "0", "-" .. KEPT_TERMS + 1)
  call("HSET", meta, field, token)
end

-- The metadata.

local function save(version)
  close_block()
  for name, terms in pairs(changed_terms) do log_terms(name, terms, version) end
  for field, step in pairs(steps) do
    if step ~= 0 then call("HINCRBY", meta, field, string.format("%d", step)) end
  end
end

return {
  POSTINGS_BYTES = POSTINGS_BYTES, changed_terms = changed_terms,
  to_bytes = to_bytes, to_number = to_number, count = count, put = put,
  order_of = order_of, position = position, block_for = block_for,
  save = save,
}
