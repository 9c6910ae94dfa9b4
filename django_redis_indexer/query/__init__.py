"""The QuerySet. Follow queryset.py, then fetching.py, evaluation.py and results.py."""
