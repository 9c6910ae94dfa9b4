"""What a generation holds, so that the code of another release can use what both declare."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from django.conf import settings

from ..compat.descriptions import described
from ..engine.reader import Translation
from ..storage.encoding import encode_text
from .binding import Index, Schema
from .paths import InvalidDeclaration
from .reads import condition_reads, expression_reads
from .sources import Watch, expressions_of, sources_of, watches_of


class Manifest(NamedTuple):
    whole: str  # The fingerprint of the declaration.
    base: str  # The fingerprint of its key and its condition.
    indexes: list[str]  # The fingerprint of each index.
    declarations: list[Any]  # Each one's class, field and options, or None if those are not JSON.
    cells: list[str]
    structures: list[str]
    stored: list[list[Any]]  # Each field's path and type.
    watches: list[Watch]
    asked_for: Sequence[str] = ()  # The paths that ``store`` names.

    def dump(self) -> str:
        return json.dumps(self)


@lru_cache(maxsize=256)
def load(text: str) -> Manifest:
    found = Manifest(*json.loads(text))
    watches = [Watch(table, tuple(keys), tuple(columns)) for table, keys, columns in found.watches]
    return found._replace(watches=watches)


def manifest_of(schema: Schema, vendor: str) -> Manifest:
    return Manifest(
        fingerprint(schema),
        fingerprint(_with_only(schema)),
        [_own_fingerprint(schema, index) for index in schema.indexes],
        list(map(_declaration, schema.indexes)),
        list(schema.cells),
        [structure.name for structure in schema.structures],
        list(map(_typed, schema.stored)),
        list(watches_of(schema, vendor)),
        [item.path for item in schema.stored if item.is_asked_for],
    )


def cells_of(schema: Schema, index: Index) -> list[str]:
    """Return the names of the cells that one index has, but for those that every row has."""
    return list(_with_only(schema, index).cells)[2:]


def _declaration(index: Index) -> object:
    with suppress(TypeError):
        return json.loads(json.dumps([type(index).__name__, index.field, index.options]))
    return None


@cache
def _with_only(schema: Schema, *indexes: Index, store: tuple[str, ...] = ()) -> Schema:
    return Schema(
        schema.model, schema.name, indexes, store, schema.condition, computed=schema.computed
    )


@cache
def _own_fingerprint(schema: Schema, index: Index) -> str:
    """A function's old values serve until the rebuild, so its version and its inputs do not count.

    Otherwise any new column of the model would take a computed text out of every search.
    """
    alone = _copy_of(_with_only(schema, index))
    alone.functions = []
    return fingerprint(alone)


def fingerprint(schema: Schema) -> str:
    """Return a digest of all that decides what Redis holds. Weights and partitions do not."""
    computed = [
        [field.name, field.expression, expression_reads(field).details]
        for field in expressions_of(schema)
    ]
    computed += [[function.name, *function.facts] for function in schema.functions]
    zoned = any(column.zoned for column in schema.columns.values()) or schema.condition or computed
    facts = [
        [*schema.cells, *(each.name for each in schema.structures)],
        list(map(_typed, [*schema.columns.values(), *schema.stored])),
        [item.path for item in schema.stored if item.is_asked_for],
        [source.watch.name for source in sources_of(schema)],
        described([schema.condition, condition_reads(schema).details, *computed]),
        [settings.USE_TZ, bool(zoned) and settings.TIME_ZONE],
    ]
    return sha256(repr(facts).encode()).hexdigest()[:16]


def _typed(column: Any) -> list[Any]:
    return [column.path, column.codec.kind, getattr(column.field, "decimal_places", None)]


class Overlap:
    """What a declaration has in common with a generation that was built from another.

    ``readable`` is the declaration without what the generation lacks, and translate() gives
    records its form. ``writable`` is the generation's own schema, if this code can make it.
    """

    def __init__(self, schema: Schema, live: Manifest) -> None:
        declared = {_own_fingerprint(schema, index): index for index in schema.indexes}
        shared = [declared[each] for each in live.indexes if each in declared]
        self.writable = _as_built(schema, declared, live)
        self.readable = _narrowed(schema, shared, live)
        held = self.readable.cells
        cells = [live.cells.index(name) if name in held else None for name in schema.cells]
        stored = [len(live.cells) + live.stored.index(_typed(s)) for s in self.readable.stored]
        self.translation = Translation([*cells, *stored], len(live.cells))
        self.translate = self.translation.of
        own = [len(cells) + schema.stored.index(item) for item in self.readable.stored]
        kept = [None if at is None else position for position, at in enumerate(cells)]
        # Gives what translate() should, for a row that has this record as declared.
        self.cut = Translation([*kept, *own], len(cells)).of


def shares_base(schema: Schema, live: Manifest) -> bool:
    return fingerprint(_with_only(schema)) == live.base


def _as_built(schema: Schema, declared: dict[str, Index], live: Manifest) -> Schema | None:
    """If the model lacks a stored field, rows are written with none, and read from the database."""
    pairs = zip(live.indexes, live.declarations, strict=True)
    indexes: list[Any] = [declared.get(each) or _remade(schema, each, how) for each, how in pairs]
    if None in indexes:
        return None
    with suppress(InvalidDeclaration):
        built = _with_only(schema, *indexes, store=tuple(live.asked_for))
        if (list(built.cells), list(map(_typed, built.stored))) == (live.cells, live.stored):
            return built
    bare = Schema(
        schema.model, schema.name, indexes, (), schema.condition, computed=schema.computed
    )
    bare.stored, bare.slots = [], len(live.cells) + len(live.stored)
    return bare if list(bare.cells) == live.cells else None


def _remade(schema: Schema, wanted: str, declaration: Sequence[Any] | None) -> Index | None:
    """Return an index that only another release declares, if its kind and its fields are here."""
    kinds = [Index]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if declaration and kind.__name__ == declaration[0]:
            with suppress(InvalidDeclaration, TypeError, ValueError):
                index = kind(declaration[1], **declaration[2])
                if _own_fingerprint(schema, index) == wanted:
                    return index
    return None


def _narrowed(schema: Schema, shared: Sequence[Index], live: Manifest) -> Schema:
    """The result has the declaration's own cells, so that it fits the filters made from that."""
    alike = _with_only(schema, *shared)
    names = {each.name for each in alike.structures}.intersection(live.structures)
    absent: set[Any] = {each for each in schema.structures if each.name not in names}
    lacking = {
        cell
        for name, cell in schema.cells.items()
        if name not in alike.cells
        or name not in live.cells
        or {by.get(cell) for by in (schema.packed, schema.listed)} & absent
    }
    groups = {cell.group for cell in lacking} - {None}  # A related row's cells go together.
    absent |= lacking | {cell for cell in schema.cells.values() if cell.group in groups}
    view = _copy_of(schema)
    view.absent, view.indexes = frozenset(absent), [i for i in schema.indexes if i in shared]
    view.stored = [item for item in schema.stored if _typed(item) in live.stored]
    for name in ("cells", "sorted_sets", "postings", "packed", "listed"):
        setattr(view, name, {k: v for k, v in getattr(schema, name).items() if v not in absent})
    return view


@lru_cache(maxsize=256)
def with_unreadable(schema: Schema, names: frozenset[str]) -> Schema:
    """Return the schema without the cells that SQL must answer for, as some row's is unreadable."""
    view = _copy_of(schema)
    view.incomplete = frozenset(
        cell for name, cell in schema.cells.items() if encode_text(name) in names and cell.in_sql
    )
    view.absent = schema.absent | view.incomplete
    return view


def _copy_of(schema: Schema) -> Schema:
    view = object.__new__(Schema)  # copy() would give the declared one, as a pickle does.
    vars(view).update(vars(schema))
    return view
