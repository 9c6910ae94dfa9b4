-- Members of a range by rank, since LIMIT walks past every member that it skips.
local call = redis.call

return function(key, low, high, skip, limit, reverse)
  if skip < 50 then
    if reverse then return call("ZREVRANGEBYLEX", key, high, low, "LIMIT", skip, limit) end
    return call("ZRANGEBYLEX", key, low, high, "LIMIT", skip, limit)
  end
  local size = call("ZLEXCOUNT", key, low, high)
  limit = math.min(limit, size - skip)
  if limit <= 0 then return {} end
  local first = call("ZCARD", key) - call("ZLEXCOUNT", key, low, "+")
  if reverse then
    local last = first + size - 1 - skip
    return call("ZREVRANGE", key, -last - 1, -last + limit - 2)
  end
  return call("ZRANGE", key, first + skip, first + skip + limit - 1)
end
