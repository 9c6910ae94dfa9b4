import pytest

from tests.apps.league.models import Player
from tests.league import add_players, in_redis, in_sql
from tests.writes.conftest import another_program, cast, configure, indexes, scratch  # noqa: F401

pytest.register_assert_rewrite("tests.sync.helpers")


@pytest.fixture
def players(build):
    add_players()
    build(Player)
    assert in_redis() == in_sql()
