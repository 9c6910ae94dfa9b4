std = "lua51"
read_globals = {"redis", "cjson", "KEYS", "ARGV"}
include_files = {"django_redis_indexer/**/*.lua"}
max_line_length = 120
