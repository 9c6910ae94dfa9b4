-- BM25, as in indexes/search.py. A field is {cell, postings, total, weight, repeats}, a term is a list of
-- parts, and a part is {field, kind, words}.
local function rank_statistics(fields, terms)
  local numbers = {row_count + 0}
  for _, field in ipairs(fields) do
    numbers[#numbers + 1] = (call("HGET", meta, field[3]) or 0) + 0
  end
  for _, term in ipairs(terms) do
    for _, part in ipairs(term) do
      local key, words = meta .. ":" .. fields[part[1] + 1][2], part[3]
      for i, word in ipairs(words) do
        local past = part[2] == "prefix" and i == #words and "\244\143\191\191" or "\2"
        numbers[#numbers + 1] = call("ZLEXCOUNT", key, "[" .. word, "(" .. word .. past)
      end
    end
  end
  return numbers
end

local function counter(kind, words)
  if kind == "any" then
    local set = set_of(words)
    return function(cell)
      local count = 0
      for word in string.gmatch(cell, " ([^ ]+)") do
        if set[word] then count = count + 1 end
      end
      return count
    end
  end
  local text = " " .. table.concat(words, " ") .. (kind == "prefix" and "" or " ")
  return function(cell)
    local count, at = 0, find(cell, text, 1, true)
    while at do count, at = count + 1, find(cell, text, at + 1, true) end
    return count
  end
end

local function rank_parts(fields, terms, numbers)
  local parts, rows, at = {}, max(numbers[1], 1), 1 + #fields
  for number, term in ipairs(terms) do
    local having = 0
    for _, part in ipairs(term) do
      local count = part[2] == "any" and 0 or rows
      for _ = 1, #part[3] do
        at = at + 1
        count = part[2] == "any" and count + numbers[at] or min(count, numbers[at])
      end
      having = min(having + count, rows)
    end
    local odds = (rows - having + 0.5) / (having + 0.5)
    local idf = max(math.log(odds), 0.001 * math.log(1 + odds))
    for _, part in ipairs(term) do
      local field, average = fields[part[1] + 1], max(numbers[part[1] + 2], 1) / rows
      local top = field[4] * idf * (1.2 + 1)
      parts[#parts + 1] = {
        term = number, kind = part[2], word = part[3][1], field = field, top = top,
        slot = slot_of(field[1]), count = counter(part[2], part[3]),
        score = function(count, length)
          return top * count / (count + 1.2 * (1 - 0.75 + 0.75 * length / average))
        end,
      }
    end
  end
  return parts
end

-- Postings with one word and one count are a run, in the order of their score.
local function advance(run)
  run.at = run.at + 1
  if run.at > #run.members then
    local size = min(max(need + 1, 2 * #run.members), 200)
    run.members, run.at = call(
      "ZREVRANGEBYLEX", run.key, "(" .. run.member, "[" .. run.prefix, "LIMIT", "0", size), 1
  end
  run.member = run.members[run.at]
end

local function weigh(run)
  run.score = 0
  if run.member then
    -- The length is negated: see encode_int() in storage/encoding.py.
    local at, length = #run.prefix + 1, 1
    for i = 1, 80 - byte(run.member, at) do length = length * 64 - byte(run.member, at + i) + 48 end
    run.score = run.part.score(run.count, length)
  end
end

local function runs_of(part, allowance)
  local runs, low, high = {}, "[" .. part.word, "(" .. part.word .. "\2"
  local function add(key, prefix, count, members)
    runs[#runs + 1] = {
      part = part, key = key, prefix = prefix, count = count, members = members, at = 1,
      member = members[1], score = 0,
    }
    weigh(runs[#runs])
  end
  -- This run also has the rows that repeat the word. They are met sooner in their own runs.
  local key = meta .. ":" .. part.field[2]
  add(key, part.word .. "\1", 1, call("ZREVRANGEBYLEX", key, high, low, "LIMIT", "0", need + 1))
  key = meta .. ":" .. part.field[5]
  while spent <= allowance do
    local members = call("ZREVRANGEBYLEX", key, high, low, "LIMIT", "0", "1")
    if #members == 0 then break end
    local prefix, count = match(members[1], "^([^\1]*\1(%d+)\1)")
    add(key, prefix, count + 0, members)
    high, spent = "(" .. prefix, spent + 0.5
  end
  return runs
end

-- Returns the run with the best posting, and the most that an unread row can score.
local function best_run(lists)
  local limit, best = 0, nil
  for i = 1, #lists do
    local runs, top = lists[i], 0
    for j = 1, #runs do
      local run = runs[j]
      if run.score > top then top = run.score end
      if run.member and (not best or run.score > best.score
          or run.score == best.score and less(id_of(best.member), id_of(run.member))) then
        best = run
      end
    end
    limit = limit + top
  end
  return best, limit
end

-- Reads the best postings until the last hit beats any row that is still unread.
local function walk_postings(parts, slot, allowance)
  local lists, ties_by_id = {}, #order == 2 and order[2].descending
  for i = 1, #parts do lists[i] = runs_of(parts[i], allowance) end
  local best, limit = best_run(lists)
  while spent <= allowance do
    local last, members = hits[need], {}
    if not best or last and (last[slot] > limit or last[slot] == limit and ties_by_id
        and less(id_of(best.member), last[order[2].slot])) then
      return true
    end
    for i = 1, max(need - #hits, min(spent / 2, 100), 1) do
      members[i] = best.member
      advance(best)
      weigh(best)
      best, limit = best_run(lists)
      if not best then break end
    end
    examine(members, {})
  end
  return false
end

function measures.rank(fields, terms, fuzzy)
  local numbers = q.statistics or resume and resume.statistics or rank_statistics(fields, terms)
  local parts, ceiling, plain = rank_parts(fields, terms, numbers), 0, #terms > 0 and not fuzzy
  for _, part in ipairs(parts) do
    ceiling, plain = ceiling + part.top, plain and part.kind == "word"
  end
  -- With several words, the walk seldom ends before the rarest has been read.
  local meter = {descending = true, statistics = numbers, worth = #terms > 1 and 300 or 1.5}

  function meter.value(row)
    local score, exact, counted = 0, 0, nil
    for i = 1, #parts do
      local part = parts[i]
      local cell = row[part.slot]
      local count = part.count(cell)
      if count > 0 then
        score = score + part.score(count, match(cell, "^%d+") + 0)
        if part.kind ~= "any" and part.term ~= counted then exact, counted = exact + 1, part.term end
      end
    end
    return fuzzy and score + exact * ceiling or score
  end

  if plain then
    function meter.walk(allowance) return walk_postings(parts, meter.slot, allowance) end
  end
  return meter
end
