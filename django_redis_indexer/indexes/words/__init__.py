"""WordIndex and AutocompleteIndex: word lookups, the rank of a search, and suggestions."""
