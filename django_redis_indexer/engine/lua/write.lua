-- Changes some rows. ARGV: the rows' numbers, how many of the rows are new, then operations.
-- Returns "written"; "queued" if it has left chunks for finish.lua; or "refused", with nothing
-- changed, if an earlier write still has queued chunks.
local structures = require("structures")
local operations = require("operations")
local call, meta, concat = redis.call, KEYS[1], table.concat

local last, unfinished, rows = unpack(call("HMGET", meta, "version", "unfinished", "rows"))
if unfinished then return "refused" end
-- A version is the number of rows written so far, and the time. So a Redis that has gone back to a
-- snapshot never gives an old version a new meaning.
local before, now = string.match(last, "%d+") + 0, call("TIME")
local written = before + #ARGV[1] / 4
local version = string.format("%.0f:%s%06d", written, now[1], now[2] + 0)
-- A full Redis refuses a script's first write and no later one, so this must come first.
-- Redis undoes nothing if it refuses a later command. `unfinished` then stays at a number that no
-- queue matches, so nobody reads the half-written rows, and finish.lua reports them.
call("HSET", meta, "version", version, "unfinished", "-1", "heard_at", now[1] * 1000 + math.floor(now[2] / 1000))

-- Numbers are taken before this write frees any, so no two of its rows share one, and its
-- operations may run in any order.
local function take_numbers(wanted)
  local numbers = {}
  while #numbers < wanted do
    local free = call("RPOP", meta .. ":free")
    if not free then break end
    numbers[#numbers + 1] = structures.to_number(free, 1)
  end
  table.sort(numbers)
  local more = wanted - #numbers
  local size = more > 0 and call("HINCRBY", meta, "size", more)
  for left = more, 1, -1 do numbers[#numbers + 1] = size - left end
  for i = 1, wanted do numbers[i] = structures.to_bytes(numbers[i]) end
  return concat(numbers)
end

local taken, chunks = ARGV[2] == "0" and "" or take_numbers(ARGV[2] + 0), 0
operations.give(taken)

-- Each chunk is followed by the new rows' numbers, which it needs.
function operations.known.queue(name, args, from, to)
  call("DEL", meta .. ":" .. name)
  for i = from, to do call("RPUSH", meta .. ":" .. name, args[i], taken) end
  chunks = to - from + 1
end

operations.apply(ARGV, 3)
structures.save(version)
-- Each write names the one before it, so a reader can tell that it has missed none.
local log = meta .. ":changes"
call("ZADD", log, string.format("%.0f", written), last .. "/" .. operations.all_numbered(ARGV[1]))
-- The log keeps enough for a bulk write, and for minutes of single ones, in about a hundredth of the index's memory.
if math.floor(written / 50) > math.floor(before / 50) then
  local oldest = string.format("%.0f", written - math.max(100000, rows / 2))
  local outdated = #call("ZRANGEBYSCORE", log, "-inf", oldest, "LIMIT", "0", "1000")
  local spare = math.max(outdated, call("ZCARD", log) - math.max(1000, math.floor(rows / 20)))
  if spare > 0 then call("ZREMRANGEBYRANK", log, "0", spare - 1) end
end
if chunks > 0 then
  call("HSET", meta, "unfinished", chunks)
  return "queued"
end
call("HDEL", meta, "unfinished")
return "written"
