"""An admin page that shows each index."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db import router
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.views.decorators.http import require_safe

from ...maintenance import lifecycle
from ...maintenance.status import status, undeclared_status
from ...schema.registry import schemas
from ...sync.handle import handle_of
from ...sync.replicas import primary_of


def status_view(
    site: admin.AdminSite = admin.site, using: str | None = None
) -> Callable[..., HttpResponse]:
    """Return a view of each index's state, size and backlog, for those who may use the site."""

    @require_safe
    def view(request: HttpRequest) -> HttpResponse:
        context = site.each_context(request) | {"title": "Redis indexes", "found": _statuses(using)}
        request.current_app = site.name
        return TemplateResponse(request, "django_redis_indexer/status.html", context)

    return site.admin_view(view)


def _statuses(using: str | None) -> list[dict[str, Any]]:
    handles = [
        handle_of(schema, primary_of(schema, using) if using else router.db_for_write(schema.model))
        for schema in schemas()
        if not using or router.allow_migrate_model(using, schema.model)
    ]
    declared = {schema.label for schema in schemas()}
    aliases = sorted({handle.alias for handle in handles} or {using or "default"})
    stored = [(label, alias) for alias in aliases for label in lifecycle.known_labels(alias)]
    undeclared = [undeclared_status(*pair) for pair in stored if pair[0] not in declared]
    return [*map(status, handles), *undeclared]
