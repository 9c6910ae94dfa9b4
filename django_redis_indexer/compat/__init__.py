"""All contact with Django's private API, which may change in any release of Django.

A QuerySet of a RedisManager is the model's own QuerySet with ``BaseQuerySet`` as a further base
class, and its Query likewise has ``BaseQuery``. So Django and the project's overrides build the
query as they always do. These modules read what was built, and edit copies of it.
"""
