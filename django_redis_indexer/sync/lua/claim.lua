-- Decides which run of a database owns an epoch's keys: see ownership.py. The hash has the "owner",
-- when an earlier owner was last active, and for each other run "former", "copy", or when it first asked.
-- ARGV: the caller's run; the owner according to its state row; the ms since the owner was active;
-- SILENT_SECONDS in ms; GRACE_SECONDS in ms.
local call, key = redis.call, KEYS[1]
local run, idle, silent, grace = ARGV[1], ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0
local time = call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local owner, standing, earlier_heard = unpack(call("HMGET", key, "owner", run, "earlier_heard"))
owner = owner or ARGV[2]

if owner == run then return now - (earlier_heard or 0) < grace and "newly owned" or "owned" end
if standing == "copy" then return "copy" end
call("HDEL", key, "") -- A full Redis refuses HSET, except from a script that has already written.
if standing == "former" then -- The caller is still alive, so the run that took its keys is a copy.
  call("HSET", key, "owner", run, owner, "copy", "earlier_heard", 0)
  return "owned"
end
if idle >= silent then
  call("HSET", key, "owner", run, owner, "former", "earlier_heard", now - idle)
  return idle < grace and "newly owned" or "owned"
end
local both_alive = standing and now - idle > standing + silent
call("HSET", key, run, both_alive and "copy" or standing or now)
return both_alive and "copy" or "undecided"
