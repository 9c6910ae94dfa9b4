"""VectorIndex: the nearest rows to an embedding, alone or beside a search's words."""
