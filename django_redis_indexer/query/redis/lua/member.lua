-- The member at one rank of a range, if there is one. ARGV: trusted, sorted set, low, high, rank,
-- reverse.
return slice(meta .. ":" .. ARGV[2], ARGV[3], ARGV[4], ARGV[5] + 0, 1, ARGV[6] == "1")
