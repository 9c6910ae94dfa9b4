"""One file for each kind of index: what it keeps of a row, and which lookups it answers."""
