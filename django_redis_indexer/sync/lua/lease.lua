-- Renews a lease, or releases it if the duration is 0. Does nothing if another holder has the lease.
-- ARGV: the lease's purpose, the caller's name, and the duration in ms.
local lease = KEYS[1] .. ":lease:" .. ARGV[1]
if (redis.call("GET", lease) or ARGV[2]) ~= ARGV[2] then return end
if ARGV[3] == "0" then
  redis.call("DEL", lease)
else
  redis.call("SET", lease, ARGV[2], "PX", ARGV[3])
end
