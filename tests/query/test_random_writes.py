"""Random update() and delete() calls must reach the rows that match in the database as they run.

Each comes just after another program has changed rows, which Redis has not yet heard of.
PROPERTY_SEEDS=50 runs more of them.
"""

import os
from contextlib import closing, nullcontext

import pytest
from django.db import connection, transaction
from django.db.models import Exists, F, OuterRef, Q

from django_redis_indexer.testing import assert_index_matches
from tests.support.forum import TO_MANY, TO_ONE, Forum, Pair, both, keys_of
from tests.support.marks import slow
from tests.support.scratch import forget_models, transactional_db  # noqa: F401

ROUNDS = 12


@pytest.fixture
def unseen(create):
    """Commit statements on a connection of the driver's own, of which Django knows nothing."""
    with closing(connection.get_new_connection(connection.get_connection_params())) as other:

        def run(statements):
            with closing(other.cursor()) as cursor:
                for statement in statements:
                    cursor.execute(statement)
            other.commit()

        yield run


def random_statements(forum):
    """Rewrite texts in every table, add a post, and move and remove related rows."""
    statements = [
        f"UPDATE {model._meta.db_table} SET text = '{forum.sentence()}' WHERE id = {key}"
        for model in forum.models
        for key in forum.some_keys(model, 8 if model in (forum.Post, forum.Comment) else 2)
    ]
    posts, comments = forum.Post._meta.db_table, forum.Comment._meta.db_table
    one, two = forum.some_keys(forum.Post, 2)
    return [
        *statements,
        f"UPDATE {posts} SET title = '{forum.sentence()}', text = NULL WHERE id = {one}",
        f"UPDATE {posts} SET author_id = {forum.pick(forum.authors)} WHERE id = {two}",
        f"UPDATE {comments} SET post_id = {one} WHERE post_id = {two}",
        f"DELETE FROM {forum.Post.tags.through._meta.db_table} WHERE post_id = {one}",
        f"INSERT INTO {posts} (title, text, flag, mark) VALUES ('', '{forum.sentence()}', 0, 0)",
    ]


def random_target(forum, posts):
    """Return the rows to write: these posts, or rows that a subquery of them chooses."""
    Post, Comment = forum.Post, forum.Comment
    plain = Pair(Comment.objects, Comment.objects)
    indexed = Pair(Comment.redis_objects, Comment.objects)

    def of_post(posts):
        return Exists(posts.filter(pk=OuterRef("post")))

    name, outer, choose = forum.pick(
        [
            *[("posts", plain, lambda _, posts: posts)] * 7,
            ("in", plain, lambda rows, posts: rows.filter(post__in=posts)),
            ("not in", plain, lambda rows, posts: rows.exclude(post__in=posts.values("pk"))),
            ("exists", plain, lambda rows, posts: rows.filter(of_post(posts))),
            ("not exists", plain, lambda rows, posts: rows.filter(~of_post(posts), flag=1)),
            ("indexed in", indexed, lambda rows, posts: rows.filter(post__in=posts)),
            (
                "in its own model",
                Pair(Post.redis_objects, Post.objects),
                lambda rows, posts: rows.filter(Q(pk__in=posts) | Q(score=3)),
            ),
        ]
    )
    forum.story.append(name)
    return both(choose, outer, posts)


def check_write(forum, rows):
    model = rows.theirs.model
    expected, marks = keys_of(rows.theirs), dict(model.objects.values_list("pk", "mark"))
    if forum.chance(0.35):
        forum.story.append("delete()")
        count = rows.ours.delete()[1].get(model._meta.label, 0)
        marks = {key: mark for key, mark in marks.items() if key not in expected}
    else:
        forum.story.append("update()")
        # Half of them also change a column that may have chosen the rows.
        changes = {"text": forum.sentence()} if forum.chance(0.5) else {}
        count = rows.ours.update(mark=F("mark") + 1, **changes)
        marks = {key: mark + (key in expected) for key, mark in marks.items()}
    assert dict(model.objects.values_list("pk", "mark")) == marks, forum.told()
    assert count == len(expected), forum.told()


def exercise(forum, unseen, paths, atomic):
    for _ in range(ROUNDS):
        rows = random_target(forum, forum.posts(paths))
        statements = random_statements(forum)
        # After a read the index counts as fresh for a while, and the QuerySet may hold old rows.
        forum.Post.redis_objects.count()
        if forum.chance(0.3):
            list(rows.ours)
        # On SQLite, a transaction that has read keeps other writers out.
        early = connection.vendor == "sqlite" or forum.chance(0.5)
        if early:
            unseen(statements)
        with transaction.atomic() if atomic else nullcontext():
            if not early:
                forum.Post.redis_objects.count()
                unseen(statements)
            if atomic and forum.chance(0.5):
                forum.story.append("after a write of its own")
                forum.change()
            check_write(forum, rows)
        forum.replace_deleted_posts()


each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
in_and_out = pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])
each_kind = pytest.mark.parametrize(
    "paths", [["", *TO_ONE], ["", *TO_MANY]], ids=["to one", "to many"]
)


@each_seed
@in_and_out
@each_kind
def test_with_redis(create, answered, build, configure, unseen, paths, atomic, seed):
    configure(FALLBACK=True)  # For the lookups that have no index.
    forum = Forum(create, f"redis {paths} {atomic} {seed}")
    build(forum.Post, forum.Comment)
    exercise(forum, unseen, paths, atomic)
    assert "redis" in answered
    assert_index_matches(forum.Post, forum.Comment)


@slow
@each_seed
@in_and_out
def test_without_redis(create, configure, stopped_redis, unseen, atomic, seed):
    configure(FALLBACK=True, URL=stopped_redis)
    exercise(Forum(create, f"sql {atomic} {seed}"), unseen, TO_ONE + TO_MANY, atomic)
