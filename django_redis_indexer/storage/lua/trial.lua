-- Tries each command that any script uses, on a key that does not exist and is deleted again.
-- Returns the name of each one that is refused, and why.
local key, refused = KEYS[1], {}

local function try(name, ...)
  local reply = redis.pcall(name, ...)
  if type(reply) == "table" and reply.err then refused[#refused + 1] = {name, reply.err} end
end

try("TIME")
for _, command in ipairs({
  {"DEL"}, {"EXISTS"}, {"GET"}, {"SET", "0"},
  {"HDEL", "a"}, {"HGET", "a"}, {"HGETALL"}, {"HINCRBY", "a", "1"}, {"HLEN"}, {"HMGET", "a"}, {"HSET", "a", "1"},
  {"LLEN"}, {"RPOP"}, {"RPUSH", "a"},
  {"ZADD", "0", "a"}, {"ZCARD"}, {"ZLEXCOUNT", "-", "+"}, {"ZREM", "a"}, {"ZREMRANGEBYRANK", "0", "0"},
  {"ZRANGE", "0", "0"}, {"ZRANGEBYLEX", "-", "+"}, {"ZRANGEBYSCORE", "0", "0"},
  {"ZREVRANGE", "0", "0"}, {"ZREVRANGEBYLEX", "+", "-"}, {"ZSCORE", "a"},
}) do
  try(command[1], key, unpack(command, 2))
  if type(redis.pcall("DEL", key)) == "table" then redis.pcall("UNLINK", key) end
end
return refused
