"""What the readers ask, and the rules that every answer keeps whenever it is given.

A regular's team is a colour, which is also a word of their name. A guest's score tells a word of
theirs. One statement writes both, so they can only disagree if an answer mixes two times.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.db.models import Q, Sum

from django_redis_indexer.sync.catchup import MAX_REQUEST_ROWS
from tests.apps.league.models import Player
from tests.support.fault_run import releases

ROWS, PAGE = 100, 10
ROLLED_BACK = 10**12
LOST = 10**9  # What a write that a failover will lose adds to each score.
CROWD = range(10**6, 10**6 + 2 * MAX_REQUEST_ROWS)  # More rows than a request will apply.
ARRIVING = "arriving"  # A word that the whole crowd has for a time.
COLOURS = ["red", "blue", "green"]
GUEST_SCORES = {"early": -1, "late": -2}


def with_words():
    """Readers keep the postings of words, and not those of a SetIndex."""
    return releases.running(releases.FIRST)


def regular(colour, mark=""):
    return {"team": colour, "name": f"regular {colour} {mark}"}


def guest(word):
    return {"team": "guests", "name": f"guest {word}", "score": GUEST_SCORES[word]}


class Question(NamedTuple):
    rows: Callable[[Any], Any]  # From the manager to a queryset.
    method: str = ""  # What ends the query, unless it is for rows.
    args: tuple = ()
    holds: Callable[[Any], bool] | None = None  # Rows are also judged by their age: see judge.py.
    is_for_crowd: bool = False

    def ask(self):
        rows = self.rows(Player.redis_objects)
        return getattr(rows, self.method)(*self.args) if self.method else list(rows)

    async def ask_async(self):
        rows = self.rows(Player.redis_objects)
        if self.method:
            return await getattr(rows, f"a{self.method}")(*self.args)
        return [row async for row in rows]


def _scores(rows, *order):
    return rows.order_by(*order).values_list("score", "pk")


def _are_all(rows):
    whole = sorted(pk for _, pk in rows) == list(range(1, ROWS + 1))
    return whole and rows == sorted(rows) and rows[-1][0] < ROLLED_BACK


def _are_the_best(rows):
    whole = len({pk for _, pk in rows if pk <= ROWS}) == len(rows) == PAGE
    return whole and rows == sorted(rows, reverse=True) and rows[0][0] < ROLLED_BACK


def _in_their_colours(players):
    own = [Q(team=colour, name__contains_word=colour) for colour in COLOURS]
    return players.filter(own[0] | own[1] | own[2], score__gte=1)


def _are_ranked(rows):
    ranks = [row[-1] for row in rows]
    return ranks == sorted(ranks, reverse=True) and all(rank > 0 for rank in ranks)


def _for_crowd(rows):
    return Question(
        lambda players: rows(players).values_list("name", flat=True)[:PAGE],
        holds=lambda names: all(ARRIVING in name for name in names),
        is_for_crowd=True,
    )


QUESTIONS = {
    "the crowd": _for_crowd(
        lambda players: players.filter(name__contains_word=ARRIVING).order_by("-pk")
    ),
    "all but guests": Question(
        lambda players: _scores(players.exclude(team="guests"), "score"), holds=_are_all
    ),
    "all with a score": Question(
        lambda players: _scores(players.filter(score__gte=1), "score"), holds=_are_all
    ),
    "the best": Question(
        lambda players: _scores(_in_their_colours(players), "-score", "-pk")[:PAGE],
        holds=_are_the_best,
    ),
    "in their colours": Question(_in_their_colours, "count", (), lambda count: count == ROWS),
    # A free row number would pass these filters.
    "alive": Question(
        lambda players: players.exclude(team="guests").exclude(score=ROLLED_BACK),
        "count",
        holds=lambda count: count == ROWS,
    ),
    "every team": Question(
        lambda players: players.filter(name__startswith="regular", score__gte=1),
        "facets",
        ("team",),
        lambda found: set(found["team"]) <= set(COLOURS) and sum(found["team"].values()) == ROWS,
    ),
    "one team": Question(
        lambda players: players.filter(name__contains_word="red", score__gte=1),
        "facets",
        ("team",),
        lambda found: set(found["team"]) <= {"red"},
    ),
    # Guests take over each other's row numbers.
    "early guests": Question(
        lambda players: players.filter(name__contains_word="early", team="guests"),
        "facets",
        ("score",),
        lambda found: set(found["score"]) <= {GUEST_SCORES["early"]},
    ),
    "late guests": Question(
        lambda players: players.filter(name__contains_word="late").exclude(
            score=GUEST_SCORES["late"]
        ),
        "aggregate",
        (Sum("score"),),
        lambda found: found == {"score__sum": None},
    ),
}
# Asked where SQL cannot stand in for Redis.
SEARCHES = {
    "the crowd found": _for_crowd(lambda players: players.search(ARRIVING)),
    "ranked regulars": Question(
        lambda players: players.search("regular").values_list("score", "pk", "search_rank"),
        holds=lambda rows: _are_ranked(rows) and _are_all(sorted(row[:2] for row in rows)),
    ),
    "the best found": Question(
        lambda players: _scores(players.search("regular"), "-score", "-pk")[:PAGE],
        holds=_are_the_best,
    ),
    "regulars found": Question(
        lambda players: players.search("regular -guest"), "count", (), lambda count: count == ROWS
    ),
}
# When SQL answers these, it finds the words with one statement and the rest with a later one.
BY_WORDS = {"the crowd", "the best", "in their colours", "one team", "early guests", "late guests"}
