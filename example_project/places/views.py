from django.core.paginator import EmptyPage
from django.http import JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe

from example_project.datasets import country_name
from example_project.places import maps
from example_project.places.finder import Finder
from example_project.places.forms import AddressForm, BackdropForm, PlacesForm, SuggestForm
from example_project.places.models import Network, Place
from example_project.places.timing import measure

SUGGESTIONS = 8
EXAMPLE_ADDRESSES = ("192.0.0.5", "172.20.1.1", "2001:db8::1", "74.125.43.99")


def complaints(form):
    return [f"{field.label}: {error}" for field in form for error in field.errors]


def refuse(request, template, form):
    return render(request, template, {"errors": complaints(form)}, status=400)


@require_safe
def places(request):
    form = PlacesForm(request.GET)
    if not form.is_valid():
        return refuse(request, "places/places.html", form)
    asked = form.cleaned_data
    finder = Finder(asked)
    try:
        page = finder.page()
    except EmptyPage:
        form.add_error("page", "The results end before that page.")
        return refuse(request, "places/places.html", form)
    view = maps.fitted(page.object_list, asked["near"])
    pins = [
        (number, place, *view.xy(place.latitude, place.longitude))
        for number, place in enumerate(page, page.start_index())
    ]
    context = {
        "asked": asked,
        "page": page,
        "pins": pins,
        "map": view,
        "country_name": country_name(asked["country"]),
        "facets": facets(finder.countries(), asked["country"]),
        "guessed": finder.guessed,
        "timings": finder.timings,
    }
    return render(request, "places/places.html", context)


def facets(counts, chosen):
    """The chosen country comes first, so that it is never among those folded away."""
    codes = sorted(counts, key=lambda code: code != chosen)
    return [(code, country_name(code), counts[code]) for code in codes]


@require_safe
def suggest(request):
    form = SuggestForm(request.GET)
    if not form.is_valid():
        return JsonResponse({"errors": complaints(form)}, status=400)
    matching = Place.redis_objects.filter(name__autocomplete=form.cleaned_data["q"])
    found, timing = measure("", "", lambda: matching.order_by("-population")[:SUGGESTIONS])
    rows = [
        {"id": row.pk, "name": row.name, "country": row.country_name, "population": row.population}
        for row in found
    ]
    return JsonResponse({"places": rows, "ms": timing.ms, "source": timing.source})


@require_safe
@cache_control(max_age=300)
def backdrop(request):
    """The map's small dots. They are an image of their own so that the page need not wait."""
    form = BackdropForm(request.GET)
    if request.GET and not form.is_valid():
        return JsonResponse({"errors": complaints(form)}, status=400)
    view = maps.Around(**form.cleaned_data) if request.GET else maps.World()
    context = {"map": view, "dots": maps.dots(view)}
    return render(request, "places/backdrop.svg", context, "image/svg+xml")


@require_safe
def ip_lookup(request):
    form = AddressForm(request.GET)
    if not form.is_valid():
        return refuse(request, "places/ip.html", form)
    context = {"examples": EXAMPLE_ADDRESSES, "known": Network.redis_objects.count()}
    if address := form.cleaned_data["address"]:
        code = f"Network.redis_objects.filter(block__contains={address!r})"
        found, timing = measure(
            "Ranges", code, lambda: Network.redis_objects.filter(block__contains=address)
        )
        context |= {"address": address, "networks": found, "timings": [timing]}
    return render(request, "places/ip.html", context)
