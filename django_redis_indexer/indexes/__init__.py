"""Index kinds: which entries a row yields, and how a lookup becomes ranges over them."""
