"""The same queries through the ORM."""
