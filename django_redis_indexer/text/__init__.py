"""Words from text: analysis, query syntax, typing mistakes and highlighting."""
