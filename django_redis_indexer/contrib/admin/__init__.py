"""For Django's admin."""

from .search import RedisSearchMixin
from .status import status_view

__all__ = ["RedisSearchMixin", "status_view"]
