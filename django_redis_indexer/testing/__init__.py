"""Tools for testing projects that use Redis indexes."""
