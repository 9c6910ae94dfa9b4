from importlib import import_module

from django.apps import AppConfig, apps
from django.core import checks
from django.core.signals import setting_changed
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from .checks import check_declarations, check_settings
from .db import tables
from .db.connections import Connection
from .maintenance import lifecycle
from .schema.as_indexed import register_functions
from .schema.registry import schemas
from .sync import capture, cursors, handlers, sessions

SEARCH_BACKEND = "django_redis_indexer.contrib.modelsearch"


class RedisIndexerConfig(AppConfig):
    name = "django_redis_indexer"
    verbose_name = "Redis indexes"

    def ready(self) -> None:
        checks.register(check_settings)
        checks.register(check_declarations, checks.Tags.models)
        connection_created.connect(_install_tracker)
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None:
                _install_tracker(connection)
        _declare_search_indexes()
        cursors.install()
        handlers.mark_saves()
        handlers.connect()
        setting_changed.connect(_follow_setting)
        post_migrate.connect(_restore_triggers, self)


def _declare_search_indexes() -> None:
    """Every process that writes needs the search backend's managers, even if it never searches."""
    ours = [
        params
        for app in apps.get_app_configs()
        for params in getattr(app, "get_search_backend_config", dict)().values()
        if params.get("BACKEND", "").startswith(SEARCH_BACKEND)
    ]
    if ours:
        import_module(SEARCH_BACKEND).declare(*ours)


def _install_tracker(connection: Connection, **kwargs: object) -> None:
    if connection.vendor in tables.VENDORS:
        register_functions(connection)
        capture.tracker_of(connection)
        cursors.track_copy(connection)
        connection.redis_indexer_began = False  # type: ignore[attr-defined]
        sessions.with_session_state.discard(connection)


def _follow_setting(setting: str, **kwargs: object) -> None:
    if setting == "INSTALLED_APPS":  # Also sent for a test's available_apps.
        schemas.cache_clear()
    if setting in ("REDIS_INDEXER", "INSTALLED_APPS"):
        handlers.connect()


def _restore_triggers(using: str, **kwargs: object) -> None:
    lifecycle.restore_triggers(using)
