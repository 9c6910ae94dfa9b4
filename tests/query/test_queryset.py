"""Each way to read a QuerySet, with the ORM as the oracle."""

import copy
import inspect
import pickle
from contextlib import contextmanager

import django
import pytest
from django.contrib.gis.measure import D
from django.core.exceptions import FieldError
from django.db import connection, models, transaction
from django.db.models import (
    Count,
    Exists,
    F,
    Max,
    OuterRef,
    Prefetch,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
    Window,
)
from django.db.models.functions import RowNumber, Upper
from django.db.models.query import EmptyQuerySet
from django.template import Context, Template

from django_redis_indexer import NotIndexed
from django_redis_indexer.signals import query_executed
from tests.apps.bookshop.models import Author, Book, Genre
from tests.apps.bookshop.stock import ORIGIN, keys, own_writes, shop, sql_on, transactional_db  # noqa: F401
from tests.support.fixtures import no_sql_on
from tests.support.marks import vendor

R = Book.redis_objects


def plain(value):
    """Return what can be compared: an instance's loaded attributes, and the types of rows."""
    if isinstance(value, models.Model):
        loaded = {k: plain(v) for k, v in vars(value).items() if not k.startswith("_")}
        related = {k: v and v.pk for k, v in value._state.fields_cache.items()}
        prefetched = plain(getattr(value, "_prefetched_objects_cache", {}))
        return type(value), value._state.db, value._state.adding, loaded, related, prefetched
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), *map(plain, value)
    if isinstance(value, QuerySet | list) or inspect.isgenerator(value):
        return [plain(item) for item in value]
    return value


def cases(*functions):
    names = [inspect.getsource(f).split(":", 1)[1].split("\n")[0].strip(" ,") for f in functions]
    return pytest.mark.parametrize("ask", functions, ids=names)


@contextmanager
def sources():
    def receiver(source, **details):
        found.append(source)

    found = []
    query_executed.connect(receiver)
    try:
        yield found
    finally:
        query_executed.disconnect(receiver)


def agree(ask):
    """Compare both managers with the ORM, and return who answered each, and its SQL queries."""
    used = []
    for manager, oracle in ((R, Book.objects), (Book.on_sale, Book.objects.filter(listed=True))):
        expected = plain(ask(oracle))
        with sql_on(Book) as queries, sources() as answered:
            assert plain(ask(manager)) == expected
        used.append((answered, len(queries)))
        with own_writes():
            assert plain(ask(manager)) == expected
    return used


@cases(
    lambda r: r.count(),
    lambda r: r.filter(year=1991).count(),
    lambda r: r.all()[3:9].count(),
    lambda r: r.all()[18:90].count(),
    lambda r: (r.filter(year=1991).exists(), r.filter(year=5).exists()),
    lambda r: (r.all()[19:].exists(), r.all()[25:].exists()),
    lambda r: [r.filter(year=1991).contains(Book(pk=n)) for n in (1, 2, 5, 99)],
    lambda r: r.contains(Author(pk=1)),
    lambda r: r.aggregate(Max("pages"), n=Count("pk"), total=Sum("pages")),
    lambda r: r.order_by("pages").values("title", "year", "printed"),
    lambda r: r.values("pk", "id", "isbn").order_by("-pages")[2:7],
    lambda r: r.order_by("pages").values_list("title", "pk"),
    lambda r: r.order_by("pages").values_list("year", flat=True),
    lambda r: r.order_by("pages").values_list("title", "year", named=True),
    lambda r: r.values("title", "year").values_list("year").filter(year__gt=1991).order_by("pk"),
    lambda r: r.values("title").get(pk=3),
    lambda r: r.values_list("title", flat=True).last(),
    lambda r: r.values("pk", "year").distinct().order_by("pk"),
    lambda r: r.distinct().values_list("id", flat=True).order_by("pk"),
    lambda r: r.only("title", "year").order_by("pages"),
    lambda r: r.only("note").only("title").order_by("pages"),
    lambda r: r.only("title", "note").defer("note").order_by("pages"),
    lambda r: r.defer("note", "listed", "author", "prequel").order_by("pages"),
    lambda r: r.only("isbn").in_bulk(["isbn03", "isbn05", "x"], field_name="isbn"),
    lambda r: r.in_bulk([]),
    lambda r: r.none(),
    lambda r: r.none().filter(year=1991).order_by("pk").values("title"),
    lambda r: (r.none().count(), r.none().first(), r.none().ordered, r.none().exists()),
    lambda r: r.none().aggregate(Max("pages"), n=Count("pk")),
    lambda r: (r.all().ordered, r.order_by("year").ordered, r.order_by("pk").order_by().ordered),
    lambda r: (r.order_by("pk")[0:0], r.order_by("pk")[5:2], r.order_by("pk")[50:]),
    lambda r: (r.values("pk").filter(pk=1) | r.values("pk").filter(pk=2)).order_by("pk"),
)
def test_answered_without_sql(ask):
    assert [queries for _, queries in agree(ask)] == [0, 0]


@cases(
    lambda r: r.get(pk=3),
    lambda r: r.get(Q(isbn="isbn03") | Q(year=5), pages__gt=0),
    lambda r: r.filter(isbn="isbn03").get(),
    lambda r: r.order_by("pages")[4:5].get(),
    lambda r: r.first(),
    lambda r: r.last(),
    lambda r: r.reverse().first(),
    lambda r: r.order_by("-title").first(),
    lambda r: r.order_by("-title").last(),
    lambda r: r.order_by("title")[3:6].first(),
    lambda r: r.earliest(),
    lambda r: r.latest(),
    lambda r: r.earliest("-year", "title"),
    lambda r: r.order_by("pk").latest("year", "-title"),
    lambda r: r.reverse().latest(F("title").desc()),
    lambda r: r.order_by("year", "-title").reverse(),
    lambda r: r.reverse().order_by("pages")[:4],
    lambda r: r.order_by("pages").reverse().reverse()[2:9][1:4],
    lambda r: r.order_by("pages")[7],
    lambda r: r.order_by("pages")[2:12:3],
    lambda r: r.in_bulk(),
    lambda r: r.in_bulk([1, "2", 5, 99]),
    lambda r: r.filter(year=1991).in_bulk(iter([1, 2, 9])),
    lambda r: list(r.order_by("-pages").in_bulk([1, 2, 3, 4])),
    lambda r: r.in_bulk(range(3000)),
    lambda r: r.order_by("title").iterator(),
    lambda r: r.order_by("title").distinct(),
    lambda r: r.order_by("title").values(),
    lambda r: r.order_by("title").values_list(),
    lambda r: r.order_by("title").values("note", "author", "author_id"),
    lambda r: r.order_by("title").values_list("note", flat=True)[3:8],
    lambda r: r.order_by("title").values_list("note", "pk", named=True),
    lambda r: r.order_by("title").only("note"),
    lambda r: r.order_by("title").defer("blurb"),
    lambda r: r.order_by("title").defer("blurb").defer(None),
    lambda r: r.complex_filter({"year": 1991}).complex_filter(Q(pk__gt=4)).order_by("pk"),
    lambda r: r.using("default").order_by("pk"),
    lambda r: r.filter(year=1991).order_by("pk") | r.filter(pages__lt=105),
    lambda r: r.filter(year=1991).order_by("pk") & r.filter(pages__lt=115).order_by("-title"),
    lambda r: (r.filter(pk__gt=5) ^ r.filter(pk__lt=9)).order_by("pk"),
    lambda r: (r.all() | r.filter(year=1991)).order_by("pk"),
    lambda r: (r.none() | r.filter(year=1991) | r.none()).order_by("pk"),
    lambda r: (r.none() ^ r.filter(year=1991)).order_by("pk"),
    lambda r: copy.deepcopy(r.filter(year=1991).order_by("pk")),
    lambda r: copy.copy(r.filter(year=1991).order_by("pk")),
    lambda r: repr(r.order_by("pk")),
)
def test_one_query_by_key_unless_stored(ask):
    assert agree(ask) == [(["redis"], 0), (["redis"], 1)]


@cases(
    lambda r: r.order_by("title").select_related("author", "prequel")[:9],
    lambda r: r.select_related("author").only("title", "author__name").get(pk=1),
    lambda r: r.order_by("title").values("title", "author__name"),
    lambda r: r.order_by("title").values("year", loud=Upper("title")),
    lambda r: r.order_by("title").values_list(Upper("title"), "year"),
    lambda r: r.order_by("title").values_list("year", "pk", "year"),
    lambda r: r.order_by("title").values("printed__year", "id", "note"),
    lambda r: r.order_by("title").annotate(loud=Upper("title")).values(),
    lambda r: r.order_by("title").annotate(loud=Upper("title")).values_list(named=True),
    lambda r: r.order_by("title").values("year").annotate(loud=Upper("title")),
    lambda r: r.order_by("title").values_list("year", flat=True).annotate(loud=Upper("title")),
    lambda r: r.order_by("title").values_list(F("pages") + 1, flat=True),
    lambda r: r.order_by("title").values_list("year", Upper("title"), named=True),
    lambda r: r.order_by("title").values_list("year").annotate(loud=Upper("title")),
    lambda r: r.annotate(double=F("pages") * 2).filter(year=1991).order_by("title"),
    lambda r: r.alias(double=F("pages") * 2).annotate(n=F("double") + 1).order_by("pk")[:5],
    lambda r: r.annotate(Count("genres")).order_by("title")[2:12],
    lambda r: r.annotate(sold=Exists(Author.objects.filter(pk=OuterRef("author")))).order_by("pk"),
)
def test_one_query_by_key(ask):
    assert agree(ask) == [(["redis"], 1)] * 2


def in_any_order(rows):
    return sorted(plain(rows), key=repr)


@cases(
    lambda r: r.values("year").distinct().order_by("year"),
    lambda r: r.order_by("-year").distinct().values_list("year", flat=True),
    lambda r: r.order_by("year").distinct()[:3].values_list("year", flat=True),
    lambda r: r.distinct().values("year").count(),
    lambda r: r.order_by("title").values("title").distinct()[:3],
    lambda r: r.filter(pages__gt=105).values("year").annotate(n=Count("pk")).order_by("year"),
    lambda r: r.order_by("year").reverse().values("year").annotate(n=Count("pk")),
    lambda r: r.annotate(n=Count("genres")).values("year", "n").order_by("pk"),
    lambda r: in_any_order(r.filter(year=1990).values("title", "genres__name")),
    lambda r: r.filter(year=1990).values("title", "genres").count(),
    lambda r: in_any_order(r.filter(year=1990).annotate(genre=F("genres__name"))),
    lambda r: in_any_order(r.annotate(n=Count("genres"), genre=F("genres__name"))),
    lambda r: r.order_by("pk").annotate(n=Window(RowNumber(), order_by="pages"))[3:6],
    lambda r: r.order_by("pages")[2:6].aggregate(Sum("pages")),
    lambda r: r.annotate(n=Count("genres")).aggregate(Max("n")),
    lambda r: r.filter(year=1991).aggregate(n=Count("note"), most=Max(F("pages") + 1)),
    lambda r: r.filter(year=1991).dates("printed", "year", "DESC"),
    lambda r: r.filter(year=1991).extra(select={"one": "1"}, where=["pages > 110"]).order_by("pk"),
    lambda r: list(r.raw("SELECT * FROM bookshop_book WHERE id = 1")),
    lambda r: r.filter(year=1991).union(r.filter(pages__lt=105)).order_by("pk"),
    lambda r: r.values("year").union(r.filter(pk=1).values("year"), all=True).count(),
    lambda r: Book.objects.filter(pk=1).union(r.filter(year=1992)).order_by("pk"),
    lambda r: r.filter(year=1991).intersection(r.filter(pages__lt=115)).order_by("pk"),
    lambda r: r.filter(year=1991).difference(Book.objects.filter(pk=1)).order_by("pk"),
    lambda r: r.filter(year=1991).order_by("-title") | Book.objects.filter(note="private 4"),
    lambda r: Book.objects.filter(note="private 4").order_by("-title") | r.filter(year=1991),
    lambda r: Book.objects.filter(pages__gt=110).order_by("-title") & r.filter(year=1991),
    lambda r: r.filter(year=1991).order_by("-title") | r.filter(year=1992).only("title"),
    lambda r: (r.filter(year=1991).distinct() | Book.objects.filter(pk=4).distinct()).count(),
    lambda r: Author.objects.filter(books__in=r.filter(year=1991)).order_by("pk"),
    lambda r: Author.objects.exclude(pk__in=r.filter(year=1990, pk__lt=9).values("author")),
    lambda r: Book.objects.filter(year=r.order_by("-pages").values("year")[:1]).order_by("pk"),
    lambda r: Book.objects.filter(Exists(r.filter(pk=OuterRef("prequel")))).order_by("pk"),
    lambda r: Book.objects.filter(~Exists(r.filter(pages__gt=OuterRef("pages")))),
    lambda r: Book.objects.order_by("pk").values_list(
        Subquery(r.filter(year=OuterRef("year")).order_by("-title").values("title")[:1])
    ),
    lambda r: r.filter(pk__in=Book.objects.filter(note="private 4")),
    lambda r: r.exclude(year__in=r.filter(pk__lt=3).values("year")).order_by("pk"),
    lambda r: r.filter(year=r.order_by("pages").values("year")[:1]).order_by("pk"),
    lambda r: r.filter(pk__in=Subquery(Genre.objects.values("pk"))).order_by("pk"),
    lambda r: pickle.loads(pickle.dumps(r.filter(year=1991).order_by("-title"))),
    lambda r: pickle.loads(pickle.dumps(r.order_by("pk").values_list("title"))).filter(year=1991),
    lambda r: r.order_by("title").prefetch_related("genres", "author")[:9],
    lambda r: r.order_by("title").prefetch_related("genres").prefetch_related(None),
    lambda r: r.order_by("title").prefetch_related("genres").iterator(chunk_size=4),
    lambda r: r.prefetch_related("genres").get(pk=6),
)
def test_with_sql(ask):
    agree(ask)


@vendor("sqlite", "postgresql")  # MySQL has no LIMIT within IN.
@cases(
    lambda r: Author.objects.filter(books__in=r.order_by("-title")[:6]).order_by("pk"),
    lambda r: (r.order_by("pages")[:3] | r.order_by("title")[:3]).order_by("pk"),
    lambda r: r.filter(pk__in=r.order_by("-title")[2:6]).order_by("pk"),
)
def test_slice_as_a_subquery(ask):
    agree(ask)


@vendor("postgresql")
@cases(
    lambda r: r.order_by("year", "-pages").distinct("year"),
    lambda r: r.order_by("-title").distinct("title"),
    lambda r: r.distinct("year").order_by("year", "pages"),
    lambda r: r.order_by("pages")[:2].union(r.order_by("-pages")[:2]).order_by("pk"),
)
def test_postgresql_only(ask):
    agree(ask)


@pytest.mark.skipif(django.VERSION < (6, 1), reason="New in Django 6.1.")
@cases(
    lambda r: r.values("title").in_bulk([1, 2, 5]),
    lambda r: r.values_list("title", flat=True).in_bulk(),
    lambda r: [b._state.fetch_mode for b in r.fetch_mode(models.FETCH_PEERS)[:2]],
    lambda r: r.first()._state.fetch_mode,
    lambda r: (r.all().totally_ordered, r.order_by("pk").totally_ordered),
)
def test_newer_methods(ask):
    agree(ask)


@cases(
    lambda r: r.get(year=5),
    lambda r: r.get(year=1991),
    lambda r: r.get(),
    lambda r: r.none().get(),
    lambda r: r.filter(year=5).latest(),
    lambda r: r.order_by("pk")[99],
    lambda r: r.all()[-1],
    lambda r: r.all()[:-1],
    lambda r: r.all()["a"],
    lambda r: r.all()[:3].filter(year=1),
    lambda r: r.all()[:3].get(year=1),
    lambda r: r.all()[:3].order_by("pk"),
    lambda r: r.all()[:3].reverse(),
    lambda r: r.all()[:3].distinct(),
    lambda r: r.all()[:3].first(),
    lambda r: r.order_by("pk")[:3].last(),
    lambda r: r.all()[:3].earliest(),
    lambda r: r.all()[:3].in_bulk(),
    lambda r: r.all()[:3].update(year=1),
    lambda r: r.all()[:3].delete(),
    lambda r: r.all()[:3] & r.all(),
    lambda r: r.values("pk").delete(),
    lambda r: r.values("pk").only("title"),
    lambda r: r.values("pk").select_related("author"),
    lambda r: r.values("pk").contains(Book(pk=1)),
    lambda r: r.values("nothing"),
    lambda r: r.values_list("pk", "year", flat=True),
    lambda r: r.filter(nothing=1),
    lambda r: r.order_by("nothing"),
    lambda r: list(r.only("nothing")),
    lambda r: list(r.select_related("title")),
    lambda r: r.annotate(title=Value("x")),
    lambda r: r.aggregate(n=5),
    lambda r: r.aggregate(Sum(F("pages") + 1)),
    lambda r: r.contains(Book()),
    lambda r: r.contains(1),
    lambda r: r.in_bulk([1], field_name="year"),
    lambda r: r.iterator(chunk_size=0),
    lambda r: r.all() | Author.objects.all(),
    lambda r: r.all() | Author.redis_objects.all(),
    lambda r: r.union(r.all()).filter(year=1),
    lambda r: r.delete(),
)
def test_refuses_what_the_orm_refuses(ask):
    with pytest.raises(Exception) as expected:
        ask(Book.objects)
    with pytest.raises(expected.type):
        ask(R)


@cases(
    lambda r: r.filter(note="x"),
    lambda r: r.get(note="x"),
    lambda r: r.order_by("note"),
    lambda r: r.latest("note"),
    lambda r: r.in_bulk([1], field_name="prequel"),
    lambda r: r.annotate(n=Count("genres")).filter(n__gt=1),
    lambda r: r.annotate(n=Count("genres")).exclude(Q(n=1) | Q(year=1)),
    lambda r: r.annotate(n=Count("genres")).order_by("-n"),
    lambda r: r.search("castle").filter(search_rank__gt=F("year")),
    lambda r: r.nearest("setting", ORIGIN).filter(distance__lt=1),
    lambda r: r.filter(pages__gt=F("year")),
    lambda r: r.filter(Exists(r.filter(pk=OuterRef("pk")).to_queryset().filter(note="x"))),
)
def test_nothing_is_silently_ignored(ask):
    with pytest.raises(NotIndexed, match=r"Add \w+Index|to_queryset"):
        ask(R)


def test_is_lazy_and_caches_its_rows():
    with sql_on(Book) as queries:
        rows = Book.on_sale.filter(year=1991).order_by("pk")
        assert isinstance(rows, QuerySet) and rows._result_cache is None
        first = next(iter(rows))
        assert rows[0] is first is rows.first() and rows.contains(first)
        assert len(rows) == rows.count() == 5 and rows and rows.exists()
    assert len(queries) == 1
    assert rows.all()[0] is not first
    assert isinstance(R.none(), EmptyQuerySet) and not isinstance(R.all(), EmptyQuerySet)


def test_iterator_makes_one_query_for_each_chunk():
    with sql_on(Book) as queries:
        assert len(list(Book.on_sale.iterator(chunk_size=8))) == 20
    assert len(queries) == 3


def test_templates_cannot_write():
    template = Template("{{ rows.delete }}{{ rows.create }}{{ rows.update }}")
    template.render(Context({"rows": R.all()}))
    assert Book.objects.count() == 25


def test_meta_ordering():
    for ask in (
        lambda r: r.all(),
        lambda r: (r.first(), r.last(), r.all()[1], r.all().ordered, r.order_by().ordered),
        lambda r: r.reverse(),
        lambda r: r.order_by("pk"),
        lambda r: r.filter(pk=1) | r.filter(pk=3),
    ):
        expected = plain(ask(Author.objects))
        with no_sql_on(Author):
            assert plain(ask(Author.redis_objects)) == expected
    for ask in (
        lambda r: r.reverse().extra(select={"one": "1"}),
        lambda r: r.reverse().values("name").distinct(),
        lambda r: r.reverse() | Author.objects.reverse().filter(pk=1),
    ):
        assert plain(ask(Author.redis_objects)) == plain(ask(Author.objects))
    assert keys(Author.redis_objects.filter(pk=1).union(Author.redis_objects.filter(pk=1))) == [1]


def test_select_for_update_keeps_the_whole_order():
    rows = R.filter(blurb__contains_word="castle").order_by("-year")
    with transaction.atomic(), sql_on(Book) as queries:
        assert keys(rows.select_for_update()) == keys(rows)
    assert ("FOR UPDATE" in queries[-1]) == connection.features.has_select_for_update


def test_the_two_managers_combine():
    either = Book.on_sale.filter(year=1991) | R.filter(pk=10)
    assert sorted(keys(either)) == [1, 9, 10, 13, 17, 21]


# Lookups that SQL does not have.

HARBOURS = [n for n in range(1, 26) if n % 4 in (0, 1)]
SPECIAL = {
    "word": (lambda: R.filter(blurb__contains_word="HARBOUR"), HARBOURS),
    "search": (lambda: R.search("harbour"), HARBOURS),
    "fuzzy": (lambda: R.search("harbor", fuzzy=True), HARBOURS),
    "typed": (lambda: R.filter(title__autocomplete="mo"), [1, 6, 11, 16, 21]),
    "circle": (lambda: R.filter(setting__distance_lte=(ORIGIN, D(km=50))), [1, 2, 3, 4]),
    "nearest": (lambda: R.nearest("setting", ORIGIN), list(range(1, 25))),
}


@pytest.fixture(params=SPECIAL)
def special(request):
    """A QuerySet, and the ORM's of the same rows."""
    make, numbers = SPECIAL[request.param]
    return make(), Book.objects.filter(pk__in=numbers)


def test_special_lookups_go_wherever_a_queryset_goes(special):
    for ask in (
        lambda r: sorted(r.values_list("year", flat=True).distinct()),
        lambda r: in_any_order(r.values("year").annotate(n=Count("pk"))),
        lambda r: in_any_order(r.values("genres__name").annotate(n=Count("pk"))),
        lambda r: r.dates("printed", "year"),
        lambda r: r.aggregate(Count("note")),
        lambda r: Author.objects.filter(books__in=r).order_by("pk"),
        lambda r: Author.objects.filter(Exists(r.filter(author=OuterRef("pk"), year=1991))),
        lambda r: Author.objects.values_list(
            Subquery(r.filter(author=OuterRef("pk")).order_by("pages").values("title")[:1])
        ),
        lambda r: sorted(r.values_list("pk").union(R.filter(pk=3).values_list("pk"))),
        lambda r: sorted(keys(r | Book.objects.filter(note="private 3"))),
        lambda r: sorted(keys(Book.objects.filter(year=1991) & r)),
        lambda r: sorted(keys(r | R.filter(pk__in=[3, 25]))),
        lambda r: sorted(keys(R.filter(year=1991) ^ r)),
        lambda r: sorted(keys(R.filter(year=1991) & r)),
        lambda r: sorted(r.in_bulk()),
        lambda r: sorted(keys(R.filter(year=1991).exclude(pk__in=r))),
        lambda r: r.annotate(n=Count("genres")).order_by("pk").values_list("pk", "n"),
    ):
        assert plain(ask(special[0].all())) == plain(ask(special[1].all())), inspect.getsource(ask)


def test_to_queryset_has_the_same_rows_in_the_same_order(special):
    for rows in (special[0], special[0].reverse(), special[0].order_by("-year")[1:4]):
        converted = rows.to_queryset()
        assert type(converted) is QuerySet and keys(converted) == keys(rows)
    narrowed = special[0].to_queryset().filter(note="private 1")
    assert keys(narrowed) == [1]


def test_pickle(special):
    rows = special[0]
    restored = pickle.loads(pickle.dumps(rows))
    with no_sql_on(Book):
        assert plain(restored) == plain(rows)
    assert keys(restored.all()) == keys(rows)
    fresh = Book.objects.all()
    fresh.query = pickle.loads(pickle.dumps(rows.query))
    assert sorted(keys(fresh)) == sorted(keys(rows))


def test_ranks_and_distances_survive_every_shape():
    for manager in (R, Book.on_sale):
        rows = manager.search("harbour").nearest("setting", ORIGIN)[:4]
        expected = [pytest.approx((b.pk, b.search_rank, b.distance.m)) for b in rows.all()]
        for shaped in (rows.only("note"), rows.select_related("author"), rows.to_queryset()):
            assert [(b.pk, b.search_rank, b.distance.m) for b in shaped] == expected
        for extra in ("title", "note"):
            found = rows.values_list("pk", "search_rank", "distance", extra)
            assert [(pk, rank, distance.m) for pk, rank, distance, _ in found] == expected
        assert [(b["id"], b["search_rank"], b["distance"].m) for b in rows.values()] == expected


def test_and_keeps_a_rank_and_or_drops_it():
    ranked = R.search("harbour")
    with no_sql_on(Book):
        expected = [(b.pk, b.search_rank) for b in ranked.filter(pages__gt=110)]
        for both in (R.filter(pages__gt=110) & ranked, ranked & R.filter(pages__gt=110)):
            assert [(b.pk, b.search_rank) for b in both] == expected
        assert keys(R.none() | ranked) == keys(ranked | R.none()) == keys(ranked)
        either = ranked | R.search("river")
        assert either.count() == 19 and not hasattr(either[0], "search_rank")


def test_a_measure_cannot_hide_a_field_or_an_annotation():
    for rows, name in ((R.all(), "title"), (R.annotate(distance=Value(1)), "distance")):
        with pytest.raises(ValueError, match="would overwrite"):
            rows.nearest("setting", ORIGIN, to_attr=name)


def test_explain():
    text = R.filter(year=1991).order_by("-pages")[:3].explain()
    assert "Redis answers for bookshop.book" in text and "by:year" in text
    with own_writes():
        assert "SELECT" in R.filter(year=1991).explain()
    if connection.vendor == "postgresql":
        assert " on bookshop_book" in R.explain(costs=False)
    with pytest.raises(ValueError, match="Unknown options"):
        R.explain(nothing=True)


# Prefetching.


@pytest.mark.parametrize(
    "parents, relation",
    [(Author, "books"), (Genre, "books"), (Book, "prequel"), (Book, "sequel")],
)
@pytest.mark.parametrize("to_attr", [None, "found"])
def test_prefetch_with_a_queryset(special, parents, relation, to_attr):
    def ask(rows):
        prefetch = Prefetch(relation, rows, to_attr)
        found = []
        for parent in parents.objects.order_by("pk").prefetch_related(prefetch):
            related = getattr(parent, to_attr or relation, None)
            related = related.all() if isinstance(related, models.Manager) else related
            found.append(keys(related) if isinstance(related, list | QuerySet) else related)
        return found

    assert ask(special[0].order_by("-year")) == ask(special[1].order_by("-year", "-pk"))


def test_prefetch_through_a_relation_with_no_index():
    rows = Book.on_sale.order_by("pages")
    author = Author.redis_objects.prefetch_related(Prefetch("books", rows)).get(pk=1)
    expected = Book.objects.filter(author=1, listed=True).order_by("pages")
    assert keys(author.books.all()) == keys(expected)
    assert keys(author.books.all().filter(year=1991)) == keys(expected.filter(year=1991))
    assert keys(pickle.loads(pickle.dumps(author)).books.all()) == keys(expected)
    with no_sql_on(Book):
        assert rows.search("castle").count() == 10
    with pytest.raises(NotIndexed):
        Book.on_sale.filter(author=1)


def test_prefetch_a_slice_for_each_parent():
    for rows in (R.order_by("-title"), R.search("harbour"), R.nearest("setting", ORIGIN)):
        for part in (rows[:2], rows[:2].to_queryset()):
            for genre in Genre.objects.prefetch_related(Prefetch("books", part, "top")):
                assert keys(genre.top) == keys(rows.filter(genres__name=genre.name)[:2])


def test_prefetch_keeps_a_reversed_meta_ordering():
    prefetch = Prefetch("genres", Genre.redis_objects.reverse())
    book = Book.objects.prefetch_related(prefetch).get(pk=12)
    assert [genre.name for genre in book.genres.all()] == ["crime", "poetry", "travel"]


# Code that reaches for .query.


def test_reading_the_query_changes_nothing():
    rows = R.filter(year=1991)
    assert "1991" in str(rows.query)
    with no_sql_on(Book):
        assert len(rows) == 7


def test_changing_the_query_is_not_ignored():
    rows = R.filter(year=1991).order_by("pk")
    rows.query.add_q(Q(isbn="isbn05"))
    assert keys(rows) == [5] and rows.count() == 1
    rows = R.all()
    rows.query = Book.objects.filter(note="private 2").query
    assert keys(rows) == keys(rows.exclude(blurb__contains_word="harbour")) == [2]
    with pytest.raises(TypeError, match="only SQL"):
        rows.search("castle")
    with pytest.raises(FieldError):
        R.filter(note="private 5")
