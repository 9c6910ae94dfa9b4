"""A model's indexes, bound to its fields: from a row to its record, and on to its entries."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from hashlib import blake2b
from itertools import product
from typing import Any, NamedTuple

from django.db.models import Model, Q

from ..storage.codecs import Codec, codec_for
from ..storage.encoding import END, NULL, PAST, SEP, encode_text
from .base import Cell, Cells, Index, SortedSet, Values
from .columns import Column, InvalidDeclaration, canonical_path, resolve_column, split_path
from .comparisons import Comparisons
from .filters import Node
from .primary import PrimaryKey

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Answer(NamedTuple):
    make: Callable[[Any], Node]
    column: Column | None  # The column whose relation and time zone the lookup follows.


class Stored(NamedTuple):
    field: Any
    path: str
    codec: Codec


class Schema:
    def __init__(
        self,
        model: type[Model],
        name: str,
        indexes: Sequence[Index],
        store: Sequence[str],
        condition: Q | None,
        partitions: int,
    ) -> None:
        self.model, self.name, self.condition, self.partitions = model, name, condition, partitions
        self.label = model._meta.label_lower + ("" if name == "redis_objects" else f".{name}")
        self.columns: dict[str, Column] = {}
        self.cells: dict[str, Cell] = {}
        self.sorted_sets: dict[str, SortedSet] = {}
        self.totals: dict[str, Callable[[Cells], int]] = {}  # Summed over the rows of a partition.
        self.lookups: dict[str, dict[str, Answer]] = {}
        self.orderings: dict[str, Cell] = {}
        self.unfiltered: set[str] = set()  # Columns that are not worth a cell of their own.
        self.named: dict[str, Index] = {}
        self.key = PrimaryKey(self)
        pk = (self.key.cell,)
        self.ids = self.sorted_sets["ids"] = SortedSet("ids", lambda cells: (), pk, pk)
        self.indexes = [copy(index) for index in indexes]
        self.owners: dict[str, Index] = {}
        problems: list[InvalidDeclaration] = []
        for index in self.indexes:
            with _noting(problems):
                index.bind(self)
            self.owners |= dict.fromkeys(self.sorted_sets.keys() - {"ids", *self.owners}, index)
        for column in self.columns.values():
            if column.path in self.cells or column.path not in self.unfiltered:
                self._answer_equality(column)
        with _noting(problems):
            self.stored = self._stored(store)
        if problems:
            problems[0].others = problems[1:]
            raise problems[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _schema_of, (self.model, self.name)

    # What indexes call as they bind. Asking twice for one name gives the same object.

    def column(self, path: str) -> Column:
        path = canonical_path(self.model, path)
        if path not in self.columns:
            self.columns[path] = resolve_column(self.model, path)
        return self.columns[path]

    def cell(self, name: str, compute: Callable[[Values], str], **details: Any) -> Cell:
        return self.cells.setdefault(name, Cell(name, len(self.cells), compute, **details))

    def mapped_cell(
        self, name: str, source: Column, encode: Callable[[Any], str], **details: Any
    ) -> Cell:
        """Add a cell that encodes each of a column's values."""
        path = source.path

        def one(values: Values) -> str:
            value = values[path]
            return NULL if value is None else encode(value)

        def many(values: Values) -> str:
            return SEP.join([NULL if value is None else encode(value) for value in values[path]])

        return self.cell(name, many if source.group else one, group=source.group, **details)

    def value_cell(self, column: Column) -> Cell:
        return self.mapped_cell(column.path, column, column.codec.encode, column=column)

    def sorted_set(
        self, name: str, entries: Callable[[Cells], Iterable[str]], *reads: Cell
    ) -> SortedSet:
        return self.sorted_sets.setdefault(name, SortedSet(name, entries, reads))

    def sorted_by(self, *parts: Cell) -> SortedSet:
        """Add a sorted set whose entries are these cells, like the columns of an SQL index."""
        if parts == self.ids.parts:
            return self.ids
        positions = [cell.position for cell in parts]

        def one(cells: Cells) -> Iterable[str]:
            return (SEP.join([cells[position] for position in positions]),)

        def many(cells: Cells) -> Iterable[str]:
            return map(SEP.join, product(*(set(cells[at].split(SEP)) for at in positions)))

        name = "by:" + ",".join(cell.name for cell in parts)
        entries = many if any(cell.group for cell in parts) else one
        return self.sorted_sets.setdefault(name, SortedSet(name, entries, parts, parts))

    def answer(self, path: str, column: Any = ..., /, **lookups: Callable[[Any], Node]) -> None:
        """Register lookups. Give ``column`` as None if their cells have one value for each row."""
        column = self.columns[path] if column is ... else column
        known = self.lookups.setdefault(path, {})
        for name, make in lookups.items():
            known.setdefault(name, Answer(make, column))

    def answer_name(self, index: Index, **lookups: Callable[[Any], Node]) -> None:
        """Register lookups on a name that is the index's own."""
        name = index.field
        if name in self.named or "__" in name or split_path(self.model, name)[0]:
            raise InvalidDeclaration(
                "E005",
                f"The name of {index!r} is taken by a field or an index, or has '__' in it.",
                "Choose another name.",
            )
        self.named[name] = index
        self.answer(name, None, **lookups)

    def columns_of(self, cell: Cell) -> Sequence[Column]:
        """Return the columns that a cell just encodes, if any."""
        return self.key.columns if cell is self.key.cell else [cell.column] if cell.column else []

    def _answer_equality(self, column: Column) -> None:
        if column.codec.kind == "text" and column.path not in self.cells:
            cell = self.mapped_cell(f"digest:{column.path}", column, _digest)
            self.answer(column.path, **Comparisons(column, cell, _digest).equality())
        else:
            cell = self.value_cell(column)
            self.answer(column.path, **Comparisons(column, cell, column.codec.encode).equality())

    def _stored(self, store: Sequence[str]) -> list[Stored]:
        paths = {f: canonical_path(self.model, f.name) for f in self.model._meta.concrete_fields}
        wanted = {canonical_path(self.model, name): name for name in store}
        stored = [
            Stored(field, path, codec)
            for field, path in paths.items()
            if (path in wanted or path in self.columns) and (codec := codec_for(field))
        ]
        for path in wanted.keys() - {item.path for item in stored} - {"pk"}:
            raise InvalidDeclaration(
                "E006",
                f"store names {wanted[path]!r}, which Redis cannot hold.",
                "Name only columns of the model itself, of Django's own field types.",
            )
        return stored

    # The pure functions that sync, rebuild and verify share.

    def record(self, values: Values) -> str:
        """Return the row's cells, each ended by END, then its stored values as JSON."""
        fields = [cell.compute(values) for cell in self.cells.values()]
        stored = [
            codec.dump(values[path]) if codec.dump and values[path] is not None else values[path]
            for _, path, codec in self.stored
        ]
        fields.append(_dumps(stored))
        return END.join(fields)

    def members(self, cells: Cells, sorted_sets: Iterable[SortedSet]) -> dict[str, set[str]]:
        """Return the row's members, by the name of their sorted set."""
        tail = SEP + cells[0]
        members = {one.name: {entry + tail for entry in one.entries(cells)} for one in sorted_sets}
        if "ids" in members:
            members["ids"].add(cells[0])
        return members

    def differing(self, old: Cells, new: Cells) -> Iterable[SortedSet]:
        """Return the sorted sets in which two versions of a row may have different members."""
        every = self.sorted_sets.values()
        if not (old and new):
            return every
        same = {cell for cell in self.cells.values() if old[cell.position] == new[cell.position]}
        return [one for one in every if not (one.reads and same.issuperset(one.reads))]


@contextmanager
def _noting(problems: list[InvalidDeclaration]) -> Iterator[None]:
    """Go on after a wrong index, so that one run of the checks reports them all."""
    try:
        yield
    except InvalidDeclaration as problem:
        problems.append(problem)


def _digest(text: str) -> str:
    """Stand for a text that is only ever tested for equality, without a second copy of it."""
    if len(text) <= 32:
        return encode_text(text)
    return f"{PAST}\x05{blake2b(text.encode(), digest_size=16).hexdigest()}"


def _schema_of(model: type[Model], name: str) -> Any:
    return getattr(model, name)._redis_schema
