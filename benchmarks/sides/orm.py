"""The queries that read the same on any manager."""

from django.db.models import Count

from benchmarks.models import (
    Definition,
    Network,
    Place,
    TenantPlace,
    UnstoredPlace,
    current_country,
)

from . import Side


class Orm(Side):
    places = Place.objects
    tenant_places = TenantPlace.objects
    unstored_places = UnstoredPlace.objects
    by_population = ("-population", "-id")
    by_name = ("name", "id")
    by_both = ("-population", "name", "id")

    def top(self, queryset, count=20):
        return list(queryset.order_by(*self.by_population)[:count])

    def page(self, queryset, offset):
        return list(queryset.order_by(*self.by_population)[offset : offset + 20])

    def get(self, pk):
        return [self.places.get(pk=pk)]

    def prefix(self, text):
        return list(self.places.filter(name__startswith=text).order_by(*self.by_name)[:10])

    def range_top(self, low, high):
        return self.top(self.places.filter(population__range=(low, high)))

    def unstored_top(self, low, high):
        return self.top(self.unstored_places.filter(population__range=(low, high)))

    def country_top(self, country):
        return self.top(self.places.filter(country=country))

    def tenant_top(self, country):
        token = current_country.set(country)
        try:
            return self.top(self.tenant_places)
        finally:
            current_country.reset(token)

    def deep_page(self, offset):
        return self.page(self.places, offset)

    def count_range(self, low, high):
        return self.places.filter(population__range=(low, high)).count()

    def count_both(self, country, low, high):
        return self.places.filter(country=country, population__range=(low, high)).count()

    def facets(self):
        return self.countries(self.places)

    def facets_range(self, low, high):
        return self.countries(self.places.filter(population__range=(low, high)))

    def icontains(self, text):
        return self.top(self.places.filter(name__icontains=text), 10)

    def endswith(self, text):
        return self.top(self.places.filter(name__endswith=text), 10)

    def rare_word(self, word, low, high):
        return self.top(self.with_word(word).filter(population__range=(low, high)))

    def negation(self, country, low, high):
        return self.top(self.places.filter(population__range=(low, high)).exclude(country=country))

    def two_keys(self, high):
        return list(self.places.filter(population__lte=high).order_by(*self.by_both)[:20])

    def ties(self, offset):
        return self.page(self.places.filter(population=0), offset)


class Sql(Orm):
    """What an expert would write for either database."""

    networks = Network.objects
    definitions = Definition.objects

    def page(self, queryset, offset):
        # Skipping entries of the index alone is several times faster than skipping rows.
        keys = queryset.order_by(*self.by_population).values("pk")[offset : offset + 20]
        return list(self.places.filter(pk__in=keys).order_by(*self.by_population))

    def countries(self, queryset):
        return dict(queryset.values_list("country").annotate(count=Count("*")))

    def autocomplete(self, text):
        matches = self.places.filter(prefix__text=text)
        return list(matches.order_by("-prefix__population", "-prefix__place_id")[:10])

    def ip(self, address):
        # Right only because these ranges never overlap, which the library does not assume.
        before = self.networks.filter(start__lte=address).order_by("-start")[:1]
        return [network for network in before if network.end >= address]
