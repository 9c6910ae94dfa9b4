-- Returns the fields of a Probe: see generations.py.
-- ARGV: the name that claims the catch-up lease, or ""; the lease's duration in ms; the caller's run;
-- the ms since the caller last reached its database. Then, for each structure to check, the command
-- that measures it and its key's name.
local call, meta = redis.call, KEYS[1]
local time = call("TIME")
local now = time[1] * 1e6 + time[2]
local position, catalog, context, run, verified_at, synced_at, invalidated_at, heard_at, audited_at,
  unfinished, rows, size, version, deleted = unpack(call("HMGET", meta, "position", "catalog", "context", "run",
  "verified_at", "synced_at", "dirty", "heard_at", "audited_at", "unfinished", "rows", "size", "version", "deleted"))

-- A database that is only read is alive too. A full Redis refuses this, which does no harm.
local heard = math.floor(now / 1000) - ARGV[4]
if run == ARGV[3] and heard > (heard_at or 0) + 500 then redis.pcall("HSET", meta, "heard_at", heard) end

local function lease(is_intact)
  local key = meta .. ":lease:catch-up"
  if ARGV[1] == "" or not is_intact then return call("EXISTS", key) == 1 and "taken" or "free" end
  local reply = redis.pcall("SET", key, ARGV[1], "NX", "PX", ARGV[2])
  -- A call may be sent twice, if its connection was dropped.
  return not reply and call("GET", key) ~= ARGV[1] and "taken" or type(reply) == "table" and reply.err or "ours"
end

local function damaged()
  if call("HLEN", meta .. ":rows") ~= tonumber(rows) then return "rows" end
  if call("LLEN", meta .. ":free") ~= (size or 0) - rows then return "free" end
  for i = 5, #ARGV, 2 do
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
  now,
  position,
  catalog or "{}",
  context or "",
  run or "",
  (string.match(version or "", "%d+") or 0) .. " " .. (deleted or 0),
  (audited_at or 0) * 1000,
  (verified_at or 0) * 1000,
  (synced_at or 0) + 0,
  invalidated_at and (invalidated_at + 1) * 1000 or 0,
  unreadable(),
  unfinished and 1 or 0,
  call("EXISTS", meta .. ":lease:backlog"),
  (call("HGET", meta, "foreign") or 0) + 0,
  lease(position and not damage and run == ARGV[3]),
  damage,
}
