-- Renews a lease, or ends it if it is to last 0 ms. One that has expired, and that someone else has
-- taken, is left alone. ARGV: its purpose, who asks, and for how many ms.
local lease = KEYS[1] .. ":lease:" .. ARGV[1]
if (redis.call("GET", lease) or ARGV[2]) ~= ARGV[2] then return end
if ARGV[3] == "0" then
  redis.call("DEL", lease)
else
  redis.call("SET", lease, ARGV[2], "PX", ARGV[3])
end
