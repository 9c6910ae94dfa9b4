"""Keep Redis in step with the database. Follow capture.py, then health.py and writer.py."""
