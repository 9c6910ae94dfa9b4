-- The record of one row, in a list. ARGV: trusted, its id.
return records_of(call("ZRANGEBYLEX", meta .. ":ids", "[" .. ARGV[2] .. "\1", "(" .. ARGV[2] .. "\2"))
