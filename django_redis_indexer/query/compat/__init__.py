"""Every contact that queries have with Django's private API.

A QuerySet of a RedisManager is the model's own QuerySet with ``BaseQuerySet`` beneath it, and holds
the model's own Query with ``BaseQuery`` beneath that. So Django and the project's overrides build
the query as they always do. These modules read what they built, and edit copies of it.
"""
