"""Answer a QuerySet: follow queryset.py, then reading.py, planner.py and executor.py."""
