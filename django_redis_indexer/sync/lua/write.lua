-- Changes some rows. ARGV: how many writes to remember, then operations of four arguments each.
-- "row" names the row that the entries after it belong to. See sync/writer.py.
local last, version = next_version()
local operations, changed, number = {}, {}, nil

operations["row"] = function(_, old, record)
  number = old
  if number == "" then
    number = call("RPOP", meta .. ":free") or to_bytes(call("HINCRBY", meta, "size", 1) - 1)
  end
  if record == "" then
    call("HDEL", meta .. ":rows", number)
    call("RPUSH", meta .. ":free", number)
  else
    call("HSET", meta .. ":rows", number, record)
  end
  changed[#changed + 1] = number
end

operations["count"] = function(field, step) count(field, step + 0) end

operations["+member"] = function(name, member)
  call("ZADD", meta .. ":" .. name, "0", member .. number)
  count("size:" .. name, 1)
end

operations["-member"] = function(name, member)
  call("ZREM", meta .. ":" .. name, member .. number)
  count("size:" .. name, -1)
end

operations["+word"] = function(layer, word) put(layer, to_number(number), #word, word) end
operations["-word"] = function(layer, word) put(layer, to_number(number), #word, rep("\0", #word)) end
operations["+posting"] = function(name, head, tail) splice(name, head, number, tail, true) end
operations["-posting"] = function(name, head, tail) splice(name, head, number, tail, false) end

operations["+value"] = function(name, value)
  put(name .. ":0", to_number(number), 4, string.reverse(to_bytes(code_of(name, value, 1))))
end

operations["-value"] = function(name, value)
  code_of(name, value, -1)
  put(name .. ":0", to_number(number), 4, "\0\0\0\0")
end

for i = 2, #ARGV, 4 do operations[ARGV[i]](ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]) end
finish(version)
-- Each write names the one before it, so a reader can tell that it has missed none.
call("ZADD", meta .. ":changes", version, last .. ":" .. table.concat(changed))
call("ZREMRANGEBYRANK", meta .. ":changes", 0, -1 - ARGV[1])
return 1
