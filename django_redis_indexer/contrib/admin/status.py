"""An admin page that shows each index."""

from collections.abc import Callable

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.views.decorators.http import require_safe

from ...maintenance import lifecycle
from ...maintenance.status import status, undeclared_status


def status_view(
    site: admin.AdminSite = admin.site, using: str | None = None
) -> Callable[..., HttpResponse]:
    """Return a view of each index's state, size and backlog, for those who may use the site."""

    @require_safe
    def view(request: HttpRequest) -> HttpResponse:
        found = list(map(status, lifecycle.declared(using)))
        found += (undeclared_status(*pair) for pair in lifecycle.undeclared(using))
        context = site.each_context(request) | {"title": "Redis indexes", "found": found}
        request.current_app = site.name
        return TemplateResponse(request, "django_redis_indexer/status.html", context)

    return site.admin_view(view)
