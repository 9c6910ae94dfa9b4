"""Keep Redis in step with the database: follow tracking.py, then drain.py, then writer.py."""
