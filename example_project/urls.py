from pathlib import Path

from django.urls import path
from django.views.static import serve

from example_project.places import views

STATIC = Path(views.__file__).with_name("static")

handler400 = views.bad_request
handler500 = views.server_error

urlpatterns = [
    path("", views.places, name="places"),
    path("suggest/", views.suggest, name="suggest"),
    path("backdrop.svg", views.backdrop, name="backdrop"),
    path("ip/", views.ip_lookup, name="ip"),
    # A real site would leave these files to its web server.
    path("static/<path:path>", serve, {"document_root": STATIC}, name="static"),
]
