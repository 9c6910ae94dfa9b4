"""No models: see sync/tables.py. Django sends post_migrate only to apps that have this module."""
