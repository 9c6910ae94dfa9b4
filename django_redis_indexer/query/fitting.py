"""Fit a query to a generation that was built from another declaration, as during a deploy."""

from collections.abc import Iterable
from typing import Any

from ..engine.filters import Filter
from ..engine.scores import Score
from ..exceptions import IndexUnavailable
from ..schema.binding import Schema
from .spec import Spec


class Lacking(IndexUnavailable):
    """The live generation lacks an index that the query needs. Its others can still be used."""


class Incomplete(Lacking):
    """A value that the query compares could not be read for some row, so only SQL can place it."""


def fitted(spec: Spec, readable: Schema) -> Spec:
    """Return the query in terms of what is live, or raise Lacking."""
    spec = with_live_scores(spec, readable)
    for node in spec.filters:
        require(readable, parts_of(node))
    require(readable, [cell for score in spec.scores for cell in score.cells])
    return spec


def with_live_scores(spec: Spec, readable: Schema) -> Spec:
    """Until a new WordIndex is built, for one, search() goes on over the others."""
    live: dict[Any, Score] = {score: score.over(readable) for score in spec.scores}
    filters = {old.filter: new.filter for old, new in live.items()}
    return spec._replace(
        schema=readable,
        filters=tuple(filters.get(node, node) for node in spec.filters),
        scores=tuple(live[score] for score in spec.scores),
        order=spec.order and tuple(key._replace(by=live.get(key.by, key.by)) for key in spec.order),
    )


def parts_of(node: Filter) -> set[Any]:
    """Return the cells and structures that a filter uses."""
    found: set[Any] = set()
    for each in node.walk():
        found.add(getattr(each, "cell", None))
        found.update(access.sorted_set for access in getattr(each, "accesses", ()))
        found.update(terms.postings for terms in getattr(each, "terms", ()))
    return found


def require(schema: Schema, parts: Iterable[Any]) -> None:
    lacking = schema.absent.intersection(parts) if schema.absent else None
    if lacking and lacking <= schema.incomplete:
        raise Incomplete(
            f"Some row of {schema.label} has a value for {min(c.name for c in lacking)!r} that "
            "cannot be read: `manage.py redis_index status` names it."
        )
    if lacking:
        raise Lacking(
            f"{schema.label} was built from another declaration, and lacks an index that this "
            "query needs: run `manage.py redis_index rebuild`."
        )
