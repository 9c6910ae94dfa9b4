"""Values, lookups and search, from Redis and from the SQL fallback."""
