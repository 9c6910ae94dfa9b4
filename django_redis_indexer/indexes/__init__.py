"""The kinds of index. Each says what it stores for a row, and which lookups it answers."""
