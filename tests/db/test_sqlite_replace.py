"""SQLite fires no trigger for the row that REPLACE removes."""

import pytest
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection, models
from django.db.models import Value
from django.db.models.functions import Lower

from django_redis_indexer import RedisManager, ScoreIndex
from django_redis_indexer.db import triggers
from tests.support.league import expire_verification
from tests.support.marks import needs_redis_server, slow, vendor
from tests.support.writes import (
    answered_by,
    assert_same_rows,
    assert_synced,
    committing,
    rebuild,
    run_sql,
)

pytestmark = [committing, vendor("sqlite")]
INDEX = "CREATE UNIQUE INDEX only_one ON music_seat "
REPLACE = "REPLACE INTO music_seat (hall, number, price) VALUES ('a', 1, 50)"
UPDATE = "UPDATE OR REPLACE music_seat SET hall = 'a', number = 1 WHERE id = 2"


@pytest.fixture
def seat(scratch):
    class Seat(scratch.Model):
        hall = models.CharField(max_length=9)
        number = models.IntegerField()
        price = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("price"))

    scratch.create()
    Seat.objects.bulk_create(
        Seat(pk=n, hall=hall, number=n, price=10 * n) for n, hall in enumerate("abc", 1)
    )
    return Seat


def migrated():
    emit_post_migrate_signal(0, False, "default")


def steps_of(sql):
    """Return how many instructions SQLite's virtual machine runs."""
    steps = []
    connection.connection.set_progress_handler(lambda: steps.append(1), 1)
    connection.connection.execute(sql)
    connection.connection.set_progress_handler(None, 1)
    return len(steps)


DEFINITIONS = [
    "(hall, number)",
    "(number DESC, hall ASC)",
    "(upper(hall) DESC, (number + 1) % 100)",
    "(hall) WHERE price < 60 AND hall NOT IN ('x', 'y')",
    "(hall) WHERE id > 0",
    "(lower(hall)) WHERE id > 0",
    '("hall") WHERE "music_seat"."price" > 0.5',
    "(/* a ) */ coalesce([hall], ',''(' ), -- b, c\n CAST(`number` AS text)) where(price)--",
]


@slow
@pytest.mark.parametrize("write", [REPLACE, UPDATE], ids=["insert", "update"])
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_the_row_in_the_way_leaves_the_index(seat, definition, write):
    run_sql(INDEX + definition)
    rebuild(seat)
    run_sql(write)
    assert not seat.objects.filter(pk=1).exists()
    assert_synced(seat)


@pytest.mark.parametrize(
    "constraint",
    [
        models.UniqueConstraint(Lower("hall").desc(), name="only_one"),
        models.UniqueConstraint(Lower("hall"), condition=models.Q(price__gt=0), name="only_one"),
        "(hall COLLATE NOCASE)",
    ],
)
def test_another_program_replaces_a_row_of_another_case(seat, constraint, another_program):
    with connection.schema_editor() as editor:
        is_sql = isinstance(constraint, str)
        editor.execute(INDEX + constraint if is_sql else constraint.create_sql(seat, editor))
    rebuild(seat)
    another_program(REPLACE.replace("'a'", "'A'"))
    expire_verification(seat)
    assert not seat.redis_objects.filter(price=10).exists()
    assert_synced(seat)


def test_an_expression_that_raises_outside_its_condition(seat):
    run_sql(INDEX + "(json_extract(hall, '$.id')) WHERE json_valid(hall)")
    run_sql("""UPDATE music_seat SET hall = '{"id": 1}' WHERE id = 1""")
    rebuild(seat)
    seat.objects.create(hall="no JSON", number=4, price=40)
    run_sql("""UPDATE OR REPLACE music_seat SET hall = '{ "id":1 }' WHERE id = 2""")
    assert seat.objects.count() == 3
    assert_synced(seat)


def test_a_generated_column(seat):
    run_sql("ALTER TABLE music_seat ADD place AS (hall || number)")
    run_sql(INDEX + "(place)")
    run_sql("UPDATE music_seat SET hall = 'a'")
    rebuild(seat)
    run_sql("UPDATE OR REPLACE music_seat SET number = 1 WHERE id = 2")
    assert seat.objects.count() == 2
    assert_synced(seat)


@needs_redis_server
def test_an_index_that_is_added_later(seat, configure):
    configure(FALLBACK=True)
    rebuild(seat)
    assert_synced(seat)
    run_sql(INDEX + "(hall)")
    with answered_by("sql"):
        assert_same_rows(seat)
    run_sql(REPLACE)
    migrated()
    with answered_by("redis"):
        assert_same_rows(seat)
    run_sql(UPDATE)
    assert_synced(seat)


@slow
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_a_write_scans_nothing_with_the_index_or_after_it(seat, definition):
    seat.objects.bulk_create(seat(hall=n, number=n, price=1) for n in range(10, 2000))
    run_sql(INDEX + definition)
    rebuild(seat)
    insert = "INSERT INTO music_seat (hall, number, price) VALUES ('{}', 5, 5)"
    assert steps_of(insert.format("new")) < 2000
    run_sql("DROP INDEX only_one")
    assert steps_of(insert.format("newer")) < 2000


@slow
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_the_index_and_its_columns_can_be_dropped(seat, definition):
    run_sql(INDEX + definition)
    rebuild(seat)
    run_sql("DROP INDEX only_one")
    run_sql("ALTER TABLE music_seat DROP COLUMN hall")
    run_sql("ALTER TABLE music_seat RENAME number TO place")
    run_sql("INSERT INTO music_seat (place, price) VALUES (4, 40)")
    run_sql("UPDATE music_seat SET price = price + 1")
    run_sql("ALTER TABLE music_seat RENAME place TO number")
    run_sql("ALTER TABLE music_seat ADD hall DEFAULT ''")
    assert_synced(seat)
    migrated()
    assert "only_one" not in str(triggers.installed(connection))
    assert_synced(seat)


@pytest.mark.parametrize(
    "write",
    [
        "REPLACE INTO music_code (id, code, price) VALUES (4, NULL, 4)",
        "UPDATE OR REPLACE music_code SET code = NULL WHERE id = 2",
    ],
)
@pytest.mark.parametrize("by", ["key", "index", "generated column"])
def test_a_default_that_takes_the_place_of_null(scratch, by, write):
    class Code(scratch.Model):
        code = models.CharField(max_length=9, unique=by == "key", db_default=Lower(Value("X")))
        price = models.IntegerField()
        redis_objects = RedisManager(ScoreIndex("price"))

    scratch.create()
    if by == "generated column":
        run_sql("ALTER TABLE music_code ADD twice AS (code || code)")
    if by != "key":
        column = "code" if by == "index" else "twice"
        run_sql(f"CREATE UNIQUE INDEX only_one ON music_code ({column})")
    Code.objects.bulk_create([Code(pk=1, code="x", price=1), Code(pk=2, code="y", price=2)])
    rebuild(Code)
    run_sql(write)
    assert not Code.objects.filter(pk=1).exists()
    assert_synced(Code)
    if by == "index":
        run_sql("DROP INDEX only_one")
        run_sql("ALTER TABLE music_code DROP COLUMN code")
        run_sql("INSERT INTO music_code (price) VALUES (5)")


def test_a_key_that_sqlite_is_yet_to_choose(seat):
    run_sql(INDEX + "(id % 4)")
    rebuild(seat)
    seat.objects.create(hall="d", number=4, price=40).delete()
    run_sql(REPLACE)
    assert not seat.objects.filter(pk=1).exists()
    assert_synced(seat)
