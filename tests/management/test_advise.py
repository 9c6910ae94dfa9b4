"""`redis_index advise`."""

import re
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, models
from django.db.models import F, Q, Sum
from django.db.models.functions import Now

import django_redis_indexer
from django_redis_indexer import (
    Facet,
    LexIndex,
    NotIndexed,
    RedisManager,
    ScoreIndex,
    SetIndex,
    WordIndex,
)
from django_redis_indexer.sync import usage
from tests.support.scratch import Scratch, forget_models, transactional_db  # noqa: F401

COLLATIONS = {"sqlite": "NOCASE", "postgresql": "en-US-x-icu", "mysql": "utf8mb4_general_ci"}


@pytest.fixture
def model(create, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"FALLBACK": True}

    @create
    class Hat(Scratch):
        name, colour = models.CharField(max_length=9), models.CharField(max_length=9)
        price, sold, size = (models.IntegerField(default=0) for _ in range(3))
        code = models.CharField(max_length=9, db_collation=COLLATIONS[connection.vendor])
        made = models.DateTimeField(null=True)
        data = models.JSONField(default=dict)
        redis_objects = RedisManager()

        class Meta(Scratch.Meta):
            ordering = ["size"]

    advise("--reset")
    return Hat


def advise(*options):
    call_command("redis_index", "advise", "scratch", *options, stdout=(output := StringIO()))
    return output.getvalue()


def declarations(text):
    return re.findall(r"^ +(\w+Index\(.*\)),  # ([\d,]+) quer", text, re.MULTILINE)


def pages(rows):
    list(rows.filter(name__icontains="secret", colour="secret"))
    list(rows.filter(name__endswith="secret").order_by("price", "name"))
    rows.filter(colour="secret").facets("data__fit", Facet("price", edges=[5]))
    rows.filter(price=1).aggregate(Sum("sold"))


def follow(model, build, text):
    indexes = (eval(each, vars(django_redis_indexer)) for each, _ in declarations(text))
    model.add_to_class("redis_objects", RedisManager(*indexes))
    build(model)


QUERIES = {
    "a permission subquery": (
        lambda m: Q(pk__in=m.objects.filter(Q(price=1) | Q(sold__gt=2))),
        True,
    ),
    "the time": (lambda m: Q(made__lte=Now()), True),
    "a collated column": (lambda m: Q(code__icontains="a"), None),
    "text in a subquery": (lambda m: Q(pk__in=m.objects.filter(name__startswith="a")), None),
    "two columns": (lambda m: Q(price__gt=F("sold")), False),
    "a pattern beside a field": (lambda m: Q(name__regex="a", price=1), False),
    "a pattern in a subquery": (lambda m: Q(pk__in=m.objects.filter(name__regex="a")), False),
}


@pytest.mark.parametrize("name", QUERIES)
def test_advice_helps_or_says_that_no_index_would(model, build, answered, name):
    """With None, that depends on the database's own rules for text."""
    make, can_help = QUERIES[name]
    model.redis_objects.filter(make(model)).count()
    text = advise()
    helps = bool(declarations(text))
    assert can_help in (helps, None) and helps != ("No index of a field would answer" in text)
    follow(model, build, text)
    advise("--reset")
    model.redis_objects.filter(make(model)).count()
    assert answered == ["sql", "redis" if helps else "sql"]
    text = advise()
    assert "Add " not in text and "is on record" not in text


def test_pasting_it_leaves_no_query_on_sql(model, build, answered):
    pages(model.redis_objects)
    found = declarations(text := advise())
    assert "secret" not in text
    assert found[0] == ('LexIndex("name", suffix=True, substring=True)', "3")
    assert len(found) == 6
    indexes = (eval(each, vars(django_redis_indexer)) for each, _ in found)
    model.add_to_class("redis_objects", RedisManager(*indexes))
    build(model)
    answered.clear()
    pages(model.redis_objects)
    assert set(answered) == {"redis"}
    assert advise() == "scratch.hat: nothing to advise\n"


def test_it_names_what_no_index_answers_and_what_was_not_used(model, build):
    indexes = SetIndex("colour"), LexIndex("name"), ScoreIndex("price", per="colour")
    model.add_to_class("redis_objects", RedisManager(*indexes, ScoreIndex("size")))
    build(model)
    list(model.redis_objects.filter(colour="red"))
    model.redis_objects.filter(name__regex="secret").count()
    with pytest.raises(NotIndexed):
        model.redis_objects.filter(name__contains_word="secret")
    text = advise("--reset")
    assert declarations(text) == [('WordIndex("name")', "1")]
    assert "1 query: No kind of index answers 'name__regex'" in text
    assert text.split()[-3:] == ["LexIndex('name')", "ScoreIndex('price',", "per='colour')"]
    assert advise() == "scratch.hat: nothing to advise\n"


def test_the_record_is_bounded_and_keeps_the_commonest(model, monkeypatch):
    monkeypatch.setattr(usage, "MAX_SHAPES", 5)
    for key in ["colour", "colour", *(f"data__key{n}" for n in range(20))]:
        model.redis_objects.filter(**{key: "x"}).count()
    found = declarations(advise())
    assert (len(found), found[0]) == (5, ('SetIndex("colour")', "2"))


def test_a_key_may_hold_a_quote(model):
    model.redis_objects.filter(**{"data__men's": "x"}).count()
    assert declarations(advise()) == [("""SetIndex("data__men's")""", "1")]


def test_a_query_does_not_need_the_record(model, settings):
    settings.REDIS_INDEXER = settings.REDIS_INDEXER | {"URL": "unix:///not-started/redis"}
    assert model.redis_objects.filter(colour="red").count() == 0


def test_an_index_of_words_that_is_searched_is_not_unused(model, build):
    words = WordIndex("name"), WordIndex("colour", language="english"), WordIndex("code")
    model.add_to_class("redis_objects", RedisManager(*words, ScoreIndex("size")))
    build(model)
    list(model.redis_objects.search("hats", fields=["name", "colour"]))
    assert re.findall(r"WordIndex\('(\w+)", advise()) == ["code"]
