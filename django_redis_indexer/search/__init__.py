"""Words in an index: their cells and postings, the rank of a search, and suggestions."""
