"""Words from text: analysis, query syntax, typing typos and highlighting."""
