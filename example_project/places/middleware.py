from django.http import JsonResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

from django_redis_indexer import IndexUnavailable
from example_project.places.forms import PlacesForm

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
        if request.resolver_match.url_name == "suggest":
            return JsonResponse({"errors": [OUTAGE]}, status=503)
        context = {"message": OUTAGE, "hidden": PlacesForm(request.GET).parameters(q=None)}
        return render(request, "503.html", context, status=503)
