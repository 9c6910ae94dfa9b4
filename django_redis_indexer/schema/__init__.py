"""A declaration bound to a model: what is read, what Redis holds, and what filters mean."""
