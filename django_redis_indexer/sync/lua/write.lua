-- Changes some rows. ARGV: how many writes to remember, the rows' numbers, how many of the rows
-- are new, then operations. Answers "written"; "queued" if it has left chunks for finish.lua; or
-- "refused", and changes nothing, if an earlier write has.
local structures = require("structures")
local operations = require("operations")
local call, meta, concat = redis.call, KEYS[1], table.concat

local last, unfinished = unpack(call("HMGET", meta, "version", "unfinished"))
if unfinished then return "refused" end
local version = structures.version_after(last)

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

local taken, answer = ARGV[3] == "0" and "" or take_numbers(ARGV[3] + 0), "written"
operations.give(taken)

-- Each chunk is followed by the new rows' numbers, which it needs.
function operations.known.queue(name, args, from, to)
  call("DEL", meta .. ":" .. name)
  for i = from, to do call("RPUSH", meta .. ":" .. name, args[i], taken) end
  call("HSET", meta, "unfinished", to - from + 1)
  answer = "queued"
end

operations.apply(ARGV, 4)
structures.save(version)
-- Each write names the one before it, so a reader can tell that it has missed none.
call("ZADD", meta .. ":changes", version, (last or "0") .. ":" .. operations.all_numbered(ARGV[2]))
call("ZREMRANGEBYRANK", meta .. ":changes", "0", "-" .. ARGV[1] + 1)
return answer
