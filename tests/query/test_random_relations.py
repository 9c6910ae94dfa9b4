"""Word lookups under relations must act as a regex does. PROPERTY_SEEDS=50 runs more of them.

So one lookup, and all the lookups of one filter() call, are about one related row.
"""

import os
from collections import Counter

import pytest
from django.db import transaction
from django.db.models import Count, Exists, OuterRef

from django_redis_indexer.testing import assert_index_matches
from tests.support.forum import TO_MANY, TO_ONE, Forum, both, keys_of
from tests.support.marks import slow
from tests.support.scratch import forget_models, transactional_db  # noqa: F401

each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
ROUNDS = 40


def check_rows(forum, rows):
    """Only the repeats that a join makes may be missing."""
    expected = Counter(rows.theirs.values_list("pk", flat=True))
    found = [row.pk for row in rows.ours.order_by("pk")]
    assert set(found) == set(expected) and not Counter(found) - expected, forum.told()
    assert rows.ours.count() == len(found), forum.told()


def check_what_shares_the_join(forum, rows):
    related = f"{forum.focus}pk"
    comments = forum.Comment.objects
    # A join that nothing else uses may stop repeating its rows, which a plain Count would show.
    distinct = len(forum.story) > 1 or forum.paths != {forum.focus}
    count = Count(related, distinct=distinct)
    questions = {
        "values": lambda rows: set(rows.values_list("pk", related)),
        "annotate": lambda rows: set(rows.annotate(n=count).values_list("pk", "n")),
        "group": lambda rows: set(rows.order_by().values_list("score").annotate(n=count)),
        "aggregate": lambda rows: rows.aggregate(n=count),
        "to_queryset": lambda rows: keys_of(getattr(rows, "to_queryset", rows.all)()),
        "in": lambda rows: keys_of(comments.filter(post__in=rows)),
        "in values": lambda rows: keys_of(comments.filter(pk__in=rows.values("comments"))),
        "exists": lambda rows: keys_of(comments.filter(~Exists(rows.filter(pk=OuterRef("post"))))),
    }
    name = forum.pick(list(questions))
    found, expected = both(questions[name], rows)
    assert found == expected, forum.told(name, related)


def exercise(forum, rounds=ROUNDS):
    for _ in range(rounds):
        if forum.chance(0.1):
            forum.change()
        rows = forum.posts(TO_MANY * 3 + TO_ONE)
        check_rows(forum, rows)
        check_what_shares_the_join(forum, rows)


@each_seed
def test_from_redis(create, answered, build, configure, seed):
    configure(FALLBACK=True)  # For the lookups that have no index.
    forum = Forum(create, f"redis {seed}")
    build(forum.Post)
    exercise(forum)
    assert answered.count("redis") > ROUNDS / 2
    assert_index_matches(forum.Post)


@slow
@each_seed
def test_from_sql(create, answered, configure, stopped_redis, seed):
    configure(FALLBACK=True, URL=stopped_redis)
    exercise(Forum(create, f"sql {seed}"))
    assert set(answered) == {"sql"}


@slow
@each_seed
def test_after_a_transactions_own_writes(create, answered, build, configure, seed):
    configure(FALLBACK=True)
    forum = Forum(create, f"transaction {seed}")
    build(forum.Post)
    with transaction.atomic():
        forum.change(forum.Comment)
        forum.add_posts(3)
        exercise(forum, ROUNDS // 3)
    assert set(answered) == {"sql"}
    assert_index_matches(forum.Post)
