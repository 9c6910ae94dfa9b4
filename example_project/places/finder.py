"""The queries behind the page of places."""

from django.contrib.gis.measure import D
from django.core.paginator import Paginator

from example_project.places.models import Place
from example_project.places.timing import measure

PAGE_SIZE = 10


class Shown:
    """A QuerySet with the Python that made it, for the page to show."""

    def __init__(self, rows=None, code="Place.redis_objects"):
        self.rows, self.code = Place.redis_objects.all() if rows is None else rows, code

    def then(self, method, *args, **kwargs):
        written = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        code = f"{self.code}.{method}({', '.join(written)})"
        return Shown(getattr(self.rows, method)(*args, **kwargs), code)

    def where(self, **lookups):
        """Filter by those lookups that have a value."""
        given = {name: value for name, value in lookups.items() if value not in (None, "")}
        return self.then("filter", **given) if given else self


class Finder:
    """Answers a valid PlacesForm, and keeps the time of each answer."""

    def __init__(self, asked):
        self.asked, self.timings = asked, []
        self.named, self.guessed = Shown().where(name__autocomplete=asked["q"]), False
        if asked["q"] and not self.ask("Any such name?", self.named, "exists"):
            self.named, self.guessed = Shown().then("search", asked["q"], fuzzy=True), True

    def matching(self, country):
        near = self.asked["near"]
        return self.named.where(
            country=country,
            population__gte=self.asked["min"],
            population__lte=self.asked["max"],
            location__distance_lte=near and (near, D(km=self.asked["km"])),
        )

    def page(self):
        """Raises EmptyPage past the last one."""
        matching, near = self.matching(self.asked["country"]), self.asked["near"]
        if near:
            ordered = matching.then("nearest", "location", near)
        else:
            ordered = matching.then("order_by", "-population")
        paginator = Paginator(ordered.rows, PAGE_SIZE)
        self.time("Count", f"{matching.code}.count()", lambda: paginator.count)
        page = paginator.page(self.asked["page"] or 1)
        start = (page.number - 1) * PAGE_SIZE
        code = f"{ordered.code}[{start}:{start + PAGE_SIZE}]"
        page.object_list = self.time("Page", code, lambda: page.object_list)
        return page

    def countries(self):
        """Count without the chosen country, so that the others stay on offer."""
        return self.ask("Countries", self.matching(country=None), "facets", "country")["country"]

    def ask(self, label, shown, method, *args):
        code = f"{shown.code}.{method}({', '.join(map(repr, args))})"
        return self.time(label, code, lambda: getattr(shown.rows, method)(*args))

    def time(self, label, code, ask):
        answer, timing = measure(label, code, ask)
        self.timings.append(timing)
        return answer
