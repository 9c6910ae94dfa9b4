"""No models: see db/tables.py. Django sends post_migrate only to apps that have this module."""
