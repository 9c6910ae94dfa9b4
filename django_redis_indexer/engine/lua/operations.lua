-- The operations that difference.py sends. Each gets the name of what it changes, a list,
-- and the places in that list of its first and last argument.
local structures = require("structures")
local call, meta, concat = redis.call, KEYS[1], table.concat
local byte, sub = string.byte, string.sub
local ceil, floor = math.ceil, math.floor
local to_number, order_of = structures.to_number, structures.order_of
local position, count = structures.position, structures.count

local operations = {}

-- Until it has a real number, the nth new row of a write is called NEW_ROW + n, counted from 0.
local NEW_ROW, PLUS = 255 * 2 ^ 24, byte("+")
local given = {}

local function give(numbers)
  for at = 1, #numbers, 4 do given[structures.to_bytes(NEW_ROW + (at - 1) / 4)] = sub(numbers, at, at + 3) end
end

-- Replaces the temporary row number in an entry with the real one. `after` bytes follow the number.
local function numbered(entry, after)
  local at = #entry - after - 3
  if byte(entry, at) ~= 255 then return entry end
  return sub(entry, 1, at - 1) .. given[sub(entry, at, at + 3)] .. sub(entry, at + 4)
end

local function all_numbered(numbers)
  return next(given) and string.gsub(numbers, "....", given) or numbers
end

function operations.count(field, args, from)
  count(field, args[from] + 0)
end

-- Each row's number, then its record.
function operations.records(name, args, from, to)
  for i = from, to, 2 do args[i] = given[args[i]] or args[i] end
  call("HSET", meta .. ":" .. name, unpack(args, from, to))
end

-- The numbers of deleted rows.
function operations.free(name, args, from, to)
  call("HDEL", meta .. ":rows", unpack(args, from, to))
  call("RPUSH", meta .. ":" .. name, unpack(args, from, to))
  count("deleted", to - from + 1)
end

-- Sizes count the intended change and not Redis's reply, so that a missing or extra member can
-- still be detected.
function operations.add(name, args, from, to)
  local scored, n = {}, 0
  for i = from, to do
    scored[n + 1], scored[n + 2], n = "0", numbered(args[i], 0), n + 2
  end
  call("ZADD", meta .. ":" .. name, unpack(scored))
  count("size:" .. name, to - from + 1)
end

function operations.remove(name, args, from, to)
  call("ZREM", meta .. ":" .. name, unpack(args, from, to))
  count("size:" .. name, from - to - 1)
end

-- Writes one value for each of some packed row numbers. Consecutive rows are written together.
local function put_each(limb, numbers, values)
  numbers = all_numbered(numbers)
  local rows = #numbers / 4
  local width, start, first = #values / rows, 0, to_number(numbers, 1)
  for row = 1, rows do
    local number = row < rows and to_number(numbers, 4 * row + 1)
    if number ~= first + row - start then
      structures.put(limb, first, width, sub(values, start * width + 1, row * width))
      start, first = row, number
    end
  end
end

-- The rows' numbers, and their limbs.
function operations.limbs(limb, args, from)
  put_each(limb, args[from], args[from + 1])
end

-- Each field of the large slots, then its value, or nothing if it goes.
function operations.large(name, args, from, to)
  local key = meta .. ":" .. name
  for i = from, to, 2 do
    local field = numbered(args[i], 0)
    count("size:" .. name, args[i + 1] == "" and -call("HDEL", key, field) or call("HSET", key, field, args[i + 1]))
  end
end

local function add_to_count(name, field, step)
  local key = meta .. ":" .. name .. ":counts"
  local total = call("HINCRBY", key, field, step)
  if total == 0 then call("HDEL", key, field) end
  count("size:" .. name .. ":counts", total == 0 and -1 or total == step + 0 and 1 or 0)
end

-- Each is a number to add to a count, a space, and that count's field.
function operations.counts(name, args, from, to)
  for i = from, to do
    local cut = string.find(args[i], " ", 1, true)
    add_to_count(name, sub(args[i], cut + 1), sub(args[i], 1, cut - 1))
  end
end

-- A vocabulary's term has a count from the time that it first takes several blocks.
local function count_terms(name, width, steps, split)
  local key, terms = meta .. ":" .. name, {}
  for term in pairs(steps) do terms[#terms + 1] = term end
  for i, known in ipairs(#terms > 0 and call("HMGET", key .. ":counts", unpack(terms)) or {}) do
    local term = terms[i]
    local step = known and steps[term] or 0
    if split[term] and not known then
      for _, block in ipairs(call("ZRANGEBYLEX", key, "[" .. term .. "\1", "(" .. term .. "\2")) do
        step = step + (#block - #term - 1) / width
      end
    end
    if step ~= 0 then add_to_count(name, term, step) end
  end
end

-- Returns how many more blocks there are.
local function replace_block(key, term, width, old, new)
  if old then call("ZREM", key, old) end
  local postings = (#new - #term) / width
  local parts = ceil(postings / floor(structures.POSTINGS_BYTES / width))
  if parts == 1 then
    call("ZADD", key, "0", new)
  elseif parts > 1 then
    local step = ceil(postings / parts) * width
    parts = 0
    for at = #term + 1, #new, step do
      call("ZADD", key, "0", term .. sub(new, at, at + step - 1))
      parts = parts + 1
    end
  end
  return old and parts - 1 or parts
end

-- Applies edits[from], and as many of the next as belong in the same block. Those are the ones
-- that come before it and not before the block's start, so the block is rebuilt from its end.
-- Returns the place of the next edit, and how many more blocks there are. For a `vocabulary` it notes
-- each term's step, whether its block was split, and whether it is new or gone.
local parts = {}
local function edit_block(key, width, edits, from, to, vocabulary)
  local edit = edits[from]
  local cut = #edit - width - 1
  local term = sub(edit, 1, cut)
  local old, is_first = structures.block_for(key, term, sub(edit, 1, -2))
  local block = old or term
  local size, n, i = #block, 0, from
  local first, second = order_of(edit, cut, width)
  while true do
    local at, found = position(block, cut, size, width, first, second)
    if at == cut and i > from and not (found or is_first) then break end
    if found ~= (byte(edit, -1) == PLUS) then
      parts[n + 1] = sub(block, at + 1 + (found and width or 0), size)
      parts[n + 2] = found and "" or sub(edit, cut + 1, -2)
      size, n = at, n + 2
    end
    i = i + 1
    edit = edits[i]
    if i > to or #edit ~= cut + width + 1 or sub(edit, 1, cut) ~= term then break end
    local own, rest = order_of(edit, cut, width)
    -- A new row that reuses a freed number may be out of order.
    if own > first or (own == first and rest > second) then break end
    first, second = own, rest
  end
  if n == 0 then return i, 0 end
  parts[n + 1] = sub(block, 1, size)
  for k = 1, n / 2 do parts[k], parts[n + 2 - k] = parts[n + 2 - k], parts[k] end
  local new = concat(parts, "", 1, n + 1)
  local more = replace_block(key, term, width, old, new)
  if vocabulary then
    local name = sub(term, 1, -2)
    vocabulary.steps[name] = (vocabulary.steps[name] or 0) + (#new - #block) / width
    if more > (old and 0 or 1) then vocabulary.split[name] = true end
    if not old then
      vocabulary.terms[name] = true
    elseif more < 0 and call("ZLEXCOUNT", key, "[" .. term, "(" .. name .. "\2") == 0 then
      vocabulary.terms[name] = false
    end
  end
  return i, more
end

-- The width of a posting, its bytes after the number, and whether the terms are a vocabulary; then
-- edits, in falling order. Each is a term, its separator, a posting, and "+" or "-".
function operations.postings(name, args, from, to)
  local key, width, after = meta .. ":" .. name, args[from] + 0, args[from + 1] + 1
  local postings, blocks = 0, 0
  local vocabulary = args[from + 2] ~= "" and {terms = structures.changed_terms[name] or {}, steps = {}, split = {}}
  from = from + 3
  local any_new = next(given)
  for i = from, to do
    if any_new then args[i] = numbered(args[i], after) end
    postings = postings + (byte(args[i], -1) == PLUS and 1 or -1)
  end
  while from <= to do
    local more
    from, more = edit_block(key, width, args, from, to, vocabulary)
    blocks = blocks + more
  end
  if vocabulary then
    count_terms(name, width, vocabulary.steps, vocabulary.split)
    if next(vocabulary.terms) then structures.changed_terms[name] = vocabulary.terms end
  end
  count("postings:" .. name, postings)
  count("size:" .. name, blocks)
end

-- The list has each operation, a name, the number of its arguments, and those.
local function apply(args, at)
  while at <= #args do
    local last = at + 2 + args[at + 2]
    operations[args[at]](args[at + 1], args, at + 3, last)
    at = last + 1
  end
end

-- The same list as one string, in which each argument follows its length.
local function apply_packed(chunk)
  local args, at = {}, 1
  while at <= #chunk do
    local size = to_number(chunk, at)
    args[#args + 1], at = sub(chunk, at + 4, at + 3 + size), at + 4 + size
  end
  apply(args, 1)
end

function operations.packed(_, args, from)
  apply_packed(args[from])
end

return {known = operations, apply = apply, apply_packed = apply_packed, give = give, all_numbered = all_numbered}
