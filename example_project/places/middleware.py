from django.utils.deprecation import MiddlewareMixin

from django_redis_indexer import IndexUnavailable
from example_project.places.forms import PlacesForm
from example_project.places.views import error_response

OUTAGE = "Redis is not answering, or its index is not built, and SQL cannot search so many places."


def own_content_only(get_response):
    """Have the browser refuse anything from another site, and any script inside a page."""

    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


class ExplainOutage(MiddlewareMixin):
    """SQL stands in for Redis wherever it can. This answers the requests for which it cannot."""

    def process_exception(self, request, exception):
        if not isinstance(exception, IndexUnavailable):
            return None
        context = {
            "typed": request.GET.get("q", ""),
            "hidden": PlacesForm(request.GET).parameters(q=None),
        }
        return error_response(request, 503, OUTAGE, "503.html", context)
