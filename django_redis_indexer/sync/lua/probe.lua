-- Returns the fields of a Probe: see generations.py. ARGV: the field of verified_at, who asks for the
-- catch-up lease if anyone does, and for how long. Then, for each structure to check, the command
-- that measures it and its key's name.
local call, meta = redis.call, KEYS[1]
local time = call("TIME")
local position, catalog, verified_at, synced_at, invalidated_at, unfinished, rows, size = unpack(
  call("HMGET", meta, "position", "catalog", ARGV[1], "synced_at", "dirty", "unfinished", "rows", "size"))

local function lease(whole)
  local key = meta .. ":lease:catch-up"
  if ARGV[2] == "" or not whole then return call("EXISTS", key) == 1 and "taken" or "free" end
  local reply = redis.pcall("SET", key, ARGV[2], "NX", "PX", ARGV[3])
  return not reply and "taken" or type(reply) == "table" and reply.err or "ours"
end

local function damaged()
  if call("HLEN", meta .. ":rows") ~= tonumber(rows) then return "rows" end
  if call("LLEN", meta .. ":free") ~= (size or 0) - rows then return "free" end
  for i = 4, #ARGV, 2 do
    local expected = tonumber(call("HGET", meta, "size:" .. ARGV[i + 1])) or 0
    if call(ARGV[i], meta .. ":" .. ARGV[i + 1]) ~= expected then return ARGV[i + 1] end
  end
  return false
end

local function unreadable()
  local names, low = {}, "-"
  while true do
    local member = call("ZRANGEBYLEX", meta .. ":unreadable", low, "+", "LIMIT", "0", "1")[1]
    if not member then return names end
    names[#names + 1] = string.match(member, "^[^\1]*")
    low = "(" .. names[#names] .. "\2"
  end
end

local damage = damaged()
position = call("EXISTS", meta .. ":built") == 1 and position
return {
  time[1] * 1e6 + time[2],
  position,
  catalog or "{}",
  (verified_at or 0) * 1000,
  (synced_at or 0) + 0,
  invalidated_at and (invalidated_at + 1) * 1000 or 0,
  unreadable(),
  unfinished and 1 or 0,
  lease(position and not damage),
  damage,
}
