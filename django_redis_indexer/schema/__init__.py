"""A declaration bound to a model, and the tables that it reads."""
