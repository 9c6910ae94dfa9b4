"""Has no models of its own: tests/values adds them for the length of a test."""
