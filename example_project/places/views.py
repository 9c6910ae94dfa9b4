from collections import Counter

from django.http import JsonResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe

from example_project.places import finder, maps
from example_project.places.controls import controls
from example_project.places.forms import AddressForm, BackdropForm, PlacesForm
from example_project.places.models import Network
from example_project.places.timing import Timed, measure

EXAMPLE_ADDRESSES = ("192.0.0.5", "172.20.1.1", "2001:db8::1", "74.125.43.99")


@require_safe
def places(request):
    form = PlacesForm(request.GET)
    found = finder.find(form)
    page = found["page"]
    if (form.asked["page"] or 1) > page.number:
        form.add_error("page", f"The results end on page {page.number:,}, which is shown.")
    view = maps.fitted(page, form.asked["near"])
    context = {"form": form, "map": view, "pins": maps.pins(view, page)}
    context |= {"typed": request.GET.get("q", ""), "hidden": form.without_a_box()}
    context |= found | controls(form, found["counts"])
    return render(request, "places/places.html", context, status=400 if form.errors else 200)


@require_safe
def suggest(request):
    form = PlacesForm(request.GET)
    if form.has_error("q"):
        return refuse(form)
    found, ms, source = measure(lambda: finder.suggestions(form))
    alike = Counter((place.name, place.region) for place in found)
    rows = [
        {
            "name": place.name,
            "region": place.region + f" · {place.position}" * (alike[place.name, place.region] > 1),
            "population": place.population,
            "url": form.link_near(place),
        }
        for place in found
    ]
    return JsonResponse({"places": rows, "ms": ms, "source": source})


@require_safe
@cache_control(max_age=300)
def backdrop(request):
    """The map's small dots. They are an image of their own so that the page need not wait."""
    form = BackdropForm(request.GET)
    if request.GET and not form.is_valid():
        return refuse(form)
    view = maps.Around(**form.cleaned_data) if request.GET else maps.World()
    context = {"map": view, "dots": maps.dots(view)}
    return render(request, "places/backdrop.svg", context, "image/svg+xml")


@require_safe
def ip_lookup(request):
    form, networks = AddressForm(request.GET), Network.redis_objects
    # The public address is in a range only if Tor's table was loaded.
    examples = [text for text in EXAMPLE_ADDRESSES if networks.filter(block__contains=text)]
    context = {"form": form, "examples": examples, "known": networks.count()}
    if address := form.is_valid() and form.cleaned_data["address"]:
        found = Timed(networks).filter(block__contains=address)
        context |= {"address": address, "networks": list(found)}
        context |= {"steps": found.steps, "timings": found.timings}
    return render(request, "places/ip.html", context, status=400 if form.errors else 200)


def bad_request(request, exception):
    return error_response(request, 400, "The site cannot read this request.")


def server_error(request):
    return error_response(request, 500, "The site failed to answer. Its log says why.")


def error_response(request, status, message, template="error.html", context=None):
    """The suggestions get JSON. This reads no parameter, since they may be what has failed."""
    if request.path == reverse("suggest"):
        return JsonResponse({"errors": [message]}, status=status)
    return render(request, template, {"message": message, **(context or {})}, status=status)


def refuse(form):
    errors = [f"{field.label}: {error}" for field in form for error in field.errors]
    return JsonResponse({"errors": errors}, status=400)
