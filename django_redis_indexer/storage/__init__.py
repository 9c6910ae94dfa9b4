"""Keys, encodings and connections: everything that knows Redis and nothing of indexes."""
