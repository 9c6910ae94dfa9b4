"""Every type of primary key, through a rebuild, live writes, ordering and fetches by key."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import models

from django_redis_indexer import LexIndex, RedisManager, ScoreIndex, SetIndex, WordIndex
from django_redis_indexer.testing import assert_index_matches
from tests.support.fields import CentsField, Code, CodeField, PackedUUIDField, with_bytes
from tests.support.marks import slow
from tests.support.scratch import Scratch, column, forget_models, model_of, transactional_db  # noqa: F401

NOON = datetime(2021, 6, 1, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)


class ShortBinaryField(models.BinaryField):
    """MySQL has no key on a BLOB."""

    def db_type(self, connection):
        return "varbinary(9)" if connection.vendor == "mysql" else super().db_type(connection)


# Each field's class and options, and four keys in the order that they must sort in.
CASES = {
    "integer": (models.BigIntegerField, {}, [-(2**63), 2, 10, 2**63 - 1]),
    "text": (models.CharField, {"max_length": 9}, ["", 'Z\x01"\\', "a:{b}", "é😀"]),
    "digits": (models.CharField, {"max_length": 9}, ["007", "1.0", "10", "null"]),
    "uuid": (models.UUIDField, {}, [UUID(int=n) for n in (0, 255, 2**64, 2**128 - 1)]),
    "date": (models.DateField, {}, [date(1000, 1, 1), date(1969, 1, 1), NOON.date(), date.max]),
    "datetime": (
        models.DateTimeField,
        {},
        [NOON.replace(year=1900), NOON - TICK, NOON, NOON + TICK],
    ),
    "time": (models.TimeField, {}, [time.min, time(9), time(9, 0, 0, 1), time.max]),
    "duration": (
        models.DurationField,
        {},
        [timedelta(-2, 5), -TICK, timedelta(0), timedelta(40, 1)],
    ),
    "decimal": (
        models.DecimalField,
        {"max_digits": 12, "decimal_places": 2},
        [*map(Decimal, ["-1.10", "0.00", "2.00", "9999999999.99"])],
    ),
    "float": (models.FloatField, {}, [-1.5, 0.0, 0.1 + 0.2, 1e300]),
    "binary": (ShortBinaryField, {}, [b"\0", b"12", b"a", b"\xff\xfe"]),
    "address": (models.GenericIPAddressField, {}, ["9.0.0.0", "10.0.0.0", "::1", "2001:db8::1"]),
    "packed": (PackedUUIDField, {}, [UUID(int=n) for n in (0, 255, 2**64, 2**128 - 1)]),
    "scaled": (CentsField, {}, [-1, 1, 2, 100]),
    "custom": (CodeField, {"max_length": 9}, [*map(Code, "BCad")]),
}


def declaration():
    """`note` is not stored, so each page is fetched by its keys."""
    fields = {name: models.CharField(max_length=9, default="old") for name in ("text", "note")}
    return (SetIndex("rank"), WordIndex("text")), fields | {"rank": models.IntegerField(default=0)}


def check_keys(model, serve, source, pks):
    def add(pks):
        model.objects.bulk_create(model(pk=pk) for pk in pks)

    add(pks[1::2])
    rows = serve(model, partitions=2)
    add(pks[::2])
    assert with_bytes(column(rows.order_by("pk"), "pk")) == pks
    assert (
        with_bytes(list(rows.filter(rank=0).order_by("-pk").values_list("pk", flat=True)))
        == pks[::-1]
    )
    assert with_bytes(column(rows.filter(pk__gt=pks[1]).order_by("pk"), "pk")) == pks[2:]
    assert with_bytes(column(rows.filter(pk__lte=pks[1]).order_by("pk"), "pk")) == pks[:2]
    assert with_bytes(column(rows.filter(pk__in=pks[::3]).order_by("pk"), "pk")) == pks[::3]
    assert [rows.get(pk=pk).note for pk in pks] == ["old"] * 4
    assert with_bytes(list(rows.search("old").values_list("pk", "note"))) == [
        (pk, "old") for pk in pks[::-1]
    ]
    for pk in pks:
        assert model.objects.filter(pk=pk).update(text="new") == 1
        assert with_bytes(rows.filter(text__contains_word="new").get().pk) == pk
        assert rows.filter(text__contains_word="new").delete()[0] == 1
    assert not rows.exists()
    if source == "redis":
        assert_index_matches(model)


@slow
@pytest.mark.parametrize("name", CASES)
def test_key(create, serve, source, name):
    kind, options, pks = CASES[name]
    indexes, fields = declaration()
    model = create(model_of(*indexes, store=(), key=kind(primary_key=True, **options), **fields))
    check_keys(model, serve, source, pks)


def test_one_to_one_key(create, serve, source):
    @create
    class Owner(Scratch):
        name = models.CharField(max_length=9, primary_key=True)

    pks = ["B", "Z", "a", "é"]
    Owner.objects.bulk_create(Owner(name) for name in pks)
    indexes, fields = declaration()
    key = models.OneToOneField(Owner, models.CASCADE, primary_key=True)
    check_keys(create(model_of(*indexes, store=(), owner=key, **fields)), serve, source, pks)


@slow
@pytest.mark.parametrize("second", ["integer", "text", "datetime", "uuid"])
def test_composite_key(create, serve, source, second):
    kind, options, values = CASES[second]
    indexes, fields = declaration()
    fields |= {"a": models.CharField(max_length=9), "b": kind(**options)}
    model = create(model_of(*indexes, store=(), pk=models.CompositePrimaryKey("a", "b"), **fields))
    pks = [("Z", values[3]), ("a", values[1]), ("a", values[2]), ("ab", values[0])]
    check_keys(model, serve, source, pks)


def test_a_composite_key_minds_case_and_its_parts_are_fields(create, serve):
    @create
    class Seat(Scratch):
        pk = models.CompositePrimaryKey("row", "number")
        row = models.CharField(max_length=9)
        number = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("number"))

    Seat.objects.bulk_create([Seat(pk=("a", 2)), Seat(pk=("b", 1))])
    rows = serve(Seat)
    assert not rows.filter(pk=("A", 2)) and not rows.filter(pk__in=[("A", 2)])
    assert rows.get(row="a", number="2").pk == rows.get(pk=["a", "2"]).pk == ("a", 2)
    assert column(rows.order_by("number"), "row") == ["b", "a"]
    assert rows.aggregate(seats=models.Count("pk")) == {"seats": 2}
    assert rows.filter(pk__in=Seat.objects.filter(number=1)).get().pk == ("b", 1)
    assert rows.in_bulk([("b", 1)]) == Seat.objects.in_bulk([("b", 1)])
    with pytest.raises(ValueError, match=r"tuple|2 elements"):
        rows.filter(pk=1)


def test_text_lookups_on_the_key(create, serve):
    key = models.CharField(max_length=9, primary_key=True)
    model = create(model_of(LexIndex("code", suffix=True), code=key))
    model.objects.bulk_create(model(code) for code in ["ab", "Ac", "b"])
    rows = serve(model).order_by("code")
    assert column(rows.filter(pk__startswith="a"), "pk") == ["ab"]
    assert column(rows.filter(code__istartswith="a"), "pk") == ["Ac", "ab"]
    assert column(rows.filter(code__iexact="AB"), "pk") == ["ab"]
    assert column(rows.filter(code__endswith="b"), "pk") == ["ab", "b"]


def test_instances_stand_for_their_keys(create, serve):
    @create
    class User(Scratch):
        name = models.CharField(max_length=9, unique=True)

    @create
    class Profile(Scratch):
        user = models.OneToOneField(User, models.CASCADE, primary_key=True)
        redis_objects = RedisManager()

    @create
    class Post(Scratch):
        profile = models.ForeignKey(Profile, models.CASCADE)
        editor = models.ForeignKey(User, models.CASCADE, to_field="name")
        redis_objects = RedisManager(SetIndex("profile"), SetIndex("editor"))

    user, other = (User.objects.create(name=name) for name in ("ann", "bob"))
    profile = Profile.objects.create(user=user)
    post = Post.objects.create(profile=profile, editor=other)
    posts, profiles = serve(Post), serve(Profile)
    assert posts.get(profile=profile) == posts.get(profile__in=[profile]) == post
    assert posts.get(editor=other) == posts.get(editor="bob") == posts.get(editor_id="bob") == post
    assert profiles.get(user=user) == profiles.get(pk=user) == profiles.get(pk=profile) == profile
    assert not posts.filter(editor=user)
    with pytest.raises(ValueError, match='Must be "User" instance'):
        posts.filter(editor=post)
    with pytest.raises(ValueError, match="must be saved"):
        posts.filter(editor=User(name="bob"))
