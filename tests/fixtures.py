"""Fixtures that know the library."""
