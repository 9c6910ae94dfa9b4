-- The record of one row, in a list. ARGV: trusted, its id.
return {call("HGET", meta .. ":rows", ARGV[2]) or nil}
