from django.contrib.gis.measure import D

from benchmarks.measure import process_cpu
from benchmarks.models import Definition, Network, Place, TenantPlace, UnstoredPlace
from benchmarks.tables import indexed
from benchmarks.workload import RADIUS_KM
from django_redis_indexer import Point

from .orm import Orm
from .postgresql import backend_cpu


class Library(Orm):
    tenant_places = TenantPlace.redis_objects
    unstored_places = UnstoredPlace.redis_objects
    # Ties break by primary key without being asked.
    by_population = ("-population",)
    by_name = ("name",)
    by_both = ("-population", "name")

    def __init__(self, servers, cleanup, model=Place):
        super().__init__(servers, cleanup)
        self.places = model.redis_objects

    def load_places(self, rows):
        self.cleanup.enter_context(indexed(Place))
        self.cleanup.enter_context(indexed(UnstoredPlace))

    def load_networks(self, rows):
        self.cleanup.enter_context(indexed(Network))

    def load_definitions(self, rows):
        self.cleanup.enter_context(indexed(Definition))

    def server_cpu(self):
        # Readers look at the journal now and then, which is work for PostgreSQL.
        return process_cpu(self.servers.redis.process.pid) + backend_cpu()

    def countries(self, queryset):
        return queryset.facets("country")["country"]

    def with_word(self, word):
        return self.places.filter(name__contains_word=word)

    def autocomplete(self, text):
        return self.top(self.places.filter(name__autocomplete=text), 10)

    def nearest(self, lat, lon):
        return list(self.places.nearest("location", Point(lat=lat, lon=lon))[:10])

    def nearby(self, lat, lon):
        centre = Point(lat=lat, lon=lon)
        inside = self.places.filter(location__distance_lte=(centre, D(km=RADIUS_KM)))
        return list(inside.nearest("location", centre)[:20])

    def word_circle(self, word, lat, lon):
        circle = (Point(lat=lat, lon=lon), D(km=RADIUS_KM))
        return self.top(self.with_word(word).filter(location__distance_lte=circle))

    def ip(self, address):
        return list(Network.redis_objects.filter(block__contains=address))

    def search(self, *words):
        return list(Definition.redis_objects.search(" ".join(words))[:10])

    def any_and_count(self, *words):
        return self.search_and_count(*words, match="most")

    def search_and_count(self, *words, **options):
        matches = Definition.redis_objects.search(" ".join(words), **options)
        top = list(matches[:10])
        return top, len(top) if len(top) < 10 else matches.count()
