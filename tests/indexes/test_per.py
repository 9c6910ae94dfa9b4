"""`per=` with several fields, against the ORM."""

import random
from collections import Counter
from itertools import product

import pytest
from django.db import models
from django.db.models import Max, Min

from django_redis_indexer import AutocompleteIndex, LexIndex, ScoreIndex
from tests.support.marks import slow
from tests.support.scratch import Scratch, forget_models, keys, model_of, transactional_db  # noqa: F401

# Each value of a LexIndex is one digit, so that every collation gives one order.
KINDS = {
    "score": (ScoreIndex, models.IntegerField),
    "lex": (LexIndex, lambda: models.CharField(max_length=1)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
on_redis = pytest.mark.parametrize("source", ["redis"])


@pytest.fixture
def tickets(create):
    def tickets(kind, per, *others, **fields):
        index, field = KINDS[kind]
        fields |= {name: models.IntegerField(null=True) for name in ("org", "status")}
        model = create(model_of(index("x", per=per), *others, x=field(), **fields))
        rng = random.Random(0)
        model.objects.bulk_create(
            model(org=rng.choice([1, 2, 3, None]), status=rng.randrange(3), x=rng.randrange(10))
            for _ in range(200)
        )
        return model

    return tickets


def filters():
    org = {}, {"org": 1}, {"org__in": [1, 3]}, {"org__isnull": True}, {"org__isnull": False}
    status = {}, {"status": 2}, {"status__in": [0, 2]}
    x = {}, {"x": 4}, {"x__gte": 6}, {"x__in": [1, 8]}
    return [a | b | c for a, b, c in product(org, status, x)]


@slow
@on_redis
@each_kind
@pytest.mark.parametrize("partitions", [1, 2])
def test_rows_and_summaries_match_the_orm(tickets, serve, kind, partitions):
    model = tickets(kind, ("org", "status"), ScoreIndex("status", per="org"))
    rows = serve(model, partitions=partitions)
    for lookups in filters():
        ours, theirs = rows.filter(**lookups), model.objects.filter(**lookups)
        assert ours.count() == theirs.count(), lookups
        assert keys(ours) == keys(theirs), lookups
        for order in ("x", "pk"), ("-x", "-pk"), ("x", "-pk"), ("status", "x", "-pk"):
            for page in slice(5), slice(70, 75):
                got, wanted = (list(each.order_by(*order)[page]) for each in (ours, theirs))
                assert got == wanted, (lookups, order)
        assert ours.aggregate(Min("x"), Max("x")) == theirs.aggregate(Min("x"), Max("x")), lookups


@on_redis
def test_facets_match_the_orm(tickets, serve):
    model = tickets("score", ("org", "status"))
    rows = serve(model)
    for lookups, name in product(filters(), ["org", "status", "x"]):
        wanted = Counter(model.objects.filter(**lookups).values_list(name, flat=True))
        assert dict(rows.filter(**lookups).facets(name)[name]) == wanted, (lookups, name)


@on_redis
def test_a_to_many_field_in_the_middle_gives_each_row_once(create, tickets, serve):
    @create
    class Tag(Scratch):
        pass

    model = tickets("score", ("org", "tags"), tags=models.ManyToManyField(Tag))
    tags = [Tag.objects.create() for _ in range(2)]
    for row in model.objects.filter(status__gt=0):
        row.tags.set(tags[: row.status])
    rows = serve(model)
    for lookups in {}, {"org": 1}, {"org": 1, "tags": tags[0]}, {"tags": tags[1], "x": 4}:
        ours, theirs = rows.filter(**lookups), model.objects.filter(**lookups)
        assert ours.count() == theirs.count()
        assert list(ours.order_by("x", "pk")) == list(theirs.order_by("x", "pk"))
        assert dict(ours.facets("org")["org"]) == Counter(row.org for row in theirs)


@on_redis
@each_kind
@pytest.mark.parametrize("per", [("org", "status"), ["org", "status"]], ids=["tuple", "list"])
def test_equality_on_the_leading_fields_reads_one_range_in_order(tickets, serve, kind, per):
    model = tickets(kind, per)
    rows = serve(model)
    for lookups in {"org": 1, "status": 2}, {"org": 1, "status": 2, "x__gte": 5}:
        size = model.objects.filter(**lookups).count()
        assert rows.filter(**lookups).order_by("-x")[:3].explain().splitlines()[2:] == [
            f"Read by:org,status,x: {size} entries, in the wanted order, all match."
        ]


@on_redis
def test_a_field_named_twice_hides_no_other_filter(tickets, serve):
    model = tickets("score", ("org", "org"))
    assert keys(serve(model).filter(org=1, x=4)) == keys(model.objects.filter(org=1, x=4))


@pytest.mark.parametrize("per", ["country", ("country",), ["country"]], ids=repr)
def test_one_field_keeps_the_name_of_its_sorted_set(per):
    fields = {"x": models.IntegerField(), "country": models.IntegerField()}
    schema = model_of(ScoreIndex("x", per=per), **fields).redis_objects.schema
    assert list(schema.sorted_sets) == ["ids", "unreadable", "by:country,x"]


@pytest.mark.parametrize("index", [ScoreIndex, LexIndex])
@pytest.mark.parametrize("per", [0, True, b"a", {"a"}, ("a", 1), [["a"]], models.F("a")], ids=repr)
def test_per_of_another_type_is_refused_at_once(index, per):
    with pytest.raises(TypeError, match="per is the name of a field"):
        index("x", per=per)


@pytest.mark.parametrize("rank_by", [0, ("a", "b"), ["a"], models.F("a")], ids=repr)
def test_rank_by_of_another_type_is_refused_at_once(rank_by):
    with pytest.raises(TypeError, match="rank_by is the name of one field"):
        AutocompleteIndex("x", rank_by=rank_by)
