def own_content_only(get_response):
    """Have the browser refuse anything from another site, and any script inside a page."""

    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware
