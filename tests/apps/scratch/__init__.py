"""Has no models of its own: tests/support/scratch.py adds them for the length of a test."""
