"""Signals for metrics and debugging. The sender is always the model class."""

from django.dispatch import Signal

#: A read ended. Arguments: queryset, operation, source ("redis" or "sql"), duration (seconds).
query_executed = Signal()
#: SQL is about to answer in place of Redis. Arguments: using, reason, declarations (to add).
fallback_used = Signal()
#: Committed changes reached Redis. Arguments: using, rows, duration (seconds).
rows_synced = Signal()
