"""Optional parts, each for one other package. Nothing here is imported unless it is used."""
