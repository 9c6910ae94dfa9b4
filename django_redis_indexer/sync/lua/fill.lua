-- Adds new rows to the columns of a partition that is being built, and returns the first one's
-- number. ARGV: how many rows, then four arguments for each column: "words", a layer, its width
-- and the rows' values; or "values", a dictionary, its values and each row's place among them.
local structures = require("structures")
local call, meta, concat = redis.call, KEYS[1], table.concat

local version = structures.version_after(call("HGET", meta, "version"))
local rows = ARGV[1] + 0
local first = call("HINCRBY", meta, "size", rows) - rows

for i = 2, #ARGV, 4 do
  local name = ARGV[i + 1]
  if ARGV[i] == "words" then
    structures.put(name, first, ARGV[i + 2] + 0, ARGV[i + 3])
  else
    local codes, column = {}, cjson.decode(ARGV[i + 3])
    for n, pair in ipairs(cjson.decode(ARGV[i + 2])) do
      codes[n] = structures.code_of(name, pair[1], pair[2])
    end
    for n = 1, rows do column[n] = codes[column[n]] end
    structures.put(name .. ":0", first, 4, concat(column))
  end
end
structures.save(version)
return first
