"""The library's tables and triggers in the user's database, and reading rows from it."""
