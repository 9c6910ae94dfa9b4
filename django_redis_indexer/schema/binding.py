"""A model's indexes, bound to its fields: from a row to its record, and on to its entries."""

import json
from base64 import b85encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from hashlib import blake2b
from typing import Any, NamedTuple, TypedDict

from django.db.models import Field, Model, Q

from ..compat.expressions import ComputedField
from ..engine.filters import Filter
from ..engine.layout import Layout
from ..engine.scores import Score
from ..engine.structures import Cell, Cells, Structure, Values
from ..storage.encoding import END, NULL, PAST, SEP, Codec, codec_for, encode_text
from ..storage.packing import Packing, packing_for
from .arrays import ArrayLookups, array_state
from .filters import Comparisons, KeyComparisons
from .functions import FunctionField, check_options
from .paths import Column, InvalidDeclaration, canonical_path, resolve_column, split_path
from .primary import PrimaryKey

_ONLY_FOR = {"array": "Use a SetIndex.", "point": "Use a GeoIndex, with no lat and lon."}


class ValueSource(TypedDict, total=False):
    """The options of an index whose value is not a field's."""

    expression: Any  # The database computes this.
    compute: str | Callable[[Any], object] | None  # Python computes this, by the options below.
    depends_on: Sequence[str] | None
    version: int | str | None
    output_field: Field | None


class Index:
    """A declaration. Each model that has it binds a copy of its own."""

    methods: tuple[str, ...] = ()  # The QuerySet methods that need this kind of index.
    codec: Codec | None = None  # Set if it reads its field's value in its own way.

    def __init__(self, field: str, source: ValueSource | None = None, **options: object) -> None:
        if not isinstance(field, str):
            raise TypeError(f"{type(self).__name__} takes the name of a field, not {field!r}.")
        for name in (source or {}).keys() - ValueSource.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {name!r}.")
        self.field = field
        self.options: dict[str, Any] = {**options, **(source or {})}
        check_options(self.options)
        self.expression = expression = self.options.get("expression")
        if not (
            expression is None or callable(expression) or hasattr(expression, "resolve_expression")
        ):
            raise TypeError(f"expression is a Q or an expression such as F(), not {expression!r}.")

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in self.options.items() if value]
        return f"{type(self).__name__}({', '.join([repr(self.field), *given])})"

    def bind(self, schema: "Schema") -> None:
        """Add this index's cells, sorted sets and lookups to the schema."""
        raise NotImplementedError

    def nearest(self, value: object) -> Score:
        """Return how far each row is from a value, if bind() has called answer_nearest()."""
        raise NotImplementedError

    def column(self, schema: "Schema", path: str, kinds: Sequence[str] = ()) -> Column:
        column = schema.column(path, self.codec)
        kind = "array" if column.is_array else column.codec.kind
        if kind not in kinds and (kinds or kind in _ONLY_FOR):
            text = f"{self!r} cannot use {path!r}, which holds {kind} values."
            hint = _ONLY_FOR.get(kind, f"It takes these: {', '.join(kinds)}.")
            as_text = f' For the text of a key, give it a name and expression=KT("{path}").'
            hint += " Give output_field= if it computes another type." * column.in_python
            raise InvalidDeclaration("E002", text, hint + as_text * bool(column.key))
        return column

    def single_column(self, schema: "Schema", path: str, kinds: Sequence[str] = ()) -> Column:
        column = self.column(schema, path, kinds)
        if column.group or column.zoned:
            raise InvalidDeclaration(
                "E003",
                f"{self!r} needs {path!r} to have one value for each row.",
                "Use a path with no to-many relation and no part of a datetime.",
            )
        return column


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(END, ":")).encode


NOT_STORED = "{}"  # The slot of a value that a page must read from the database.
MAX_IMPLICITLY_STORED = (
    16_000  # Characters of an indexed value. Redis holds a longer one only for ``store``.
)


class Answer(NamedTuple):
    make: Callable[[Any], Filter]
    column: Column | None  # The column whose relation and time zone the lookup follows.


class Stored(NamedTuple):
    field: Any
    path: str
    codec: Codec
    is_asked_for: bool  # By ``store``. Otherwise it is stored only as it is indexed anyway.

    def slots(self, rows: Sequence[Values]) -> list[str]:
        """Return each row's value as JSON."""
        values, dump = [row[self.path] for row in rows], self.codec.dump
        values = [None if each is None else dump(each) for each in values] if dump else values
        if self.codec.kind == "array":
            slots = [_dumps(each).replace(END, ",") for each in values]
        else:  # Starting the encoder takes longer than a value does. It escapes END in strings.
            slots = _dumps(values)[1:-1].split(END)
        if self.is_asked_for or max(map(len, slots)) <= MAX_IMPLICITLY_STORED:
            return slots
        return [slot if len(slot) <= MAX_IMPLICITLY_STORED else NOT_STORED for slot in slots]


class Schema(Layout):
    # The cells and structures that the live index lacks, while it is of another declaration.
    absent: frozenset[Cell | Structure] = frozenset()
    # The absent cells that the live index does have, but with an unreadable value in some row.
    incomplete: frozenset[Cell] = frozenset()
    has_premises = False  # Whether any of its scores may have premises: see Score.premises.

    def __init__(
        self,
        model: type[Model],
        name: str,
        indexes: Sequence[Index],
        store: Sequence[str],
        condition: Q | None,
        partitions: int = 1,
        triggers: bool | None = None,  # None leaves it to the setting.
        computed: dict[str, ComputedField] | None = None,  # By default, those of the indexes.
    ) -> None:
        super().__init__()
        self.triggers = triggers
        self.model, self.name, self.condition, self.partitions = model, name, condition, partitions
        self.label = model._meta.label_lower + ("" if name == "redis_objects" else f".{name}")
        self.columns: dict[str, Column] = {}
        self.lookups: dict[str, dict[str, Answer]] = {}
        self.orderings: dict[str, Cell] = {}
        self.unfiltered: set[str] = set()  # Columns that are not worth a cell of their own.
        self.named: dict[str, Index] = {}
        self.distances: dict[str, Index] = {}  # Those that answer nearest(), by its first argument.
        self.computed = computed or {}
        self.children: dict[type[Model], str] = {}  # The path to each child that shares the index.
        problems: list[InvalidDeclaration] = []
        for index in () if computed else indexes:
            with _collecting(problems):
                self._compute(index)
        self.key = self._primary_key()
        self.id_cell, self.ids = self.key.cell, self.sorted_by(self.key.cell)
        self.pack(self.key.cell)
        # The names of a row's values and cells that could not be read: see partial_record().
        self.unreadable = self.cell("unreadable:names", lambda values: "")
        self.sorted_set("unreadable", self.unreadable_in, self.unreadable)
        built_in = {structure.name for structure in self.structures}
        self.indexes = [
            copy(index) for index in indexes if index.codec or self._can_encode(index.field)
        ]
        self.owners: dict[str, Index] = {}
        for index in () if problems else self.indexes:
            with _collecting(problems):
                index.bind(self)
            names = {structure.name for structure in self.structures} - built_in
            self.owners |= dict.fromkeys(names - self.owners.keys(), index)
        for column in self.columns.values():
            if column.path in self.cells or column.path not in self.unfiltered:
                self._answer_equality(column)
        with _collecting(problems):
            self.stored = self._stored(store)
        # The functions that a column uses. During a deploy, ``computed`` may have others.
        self.functions = [
            field
            for name, field in sorted(self.computed.items())
            if isinstance(field, FunctionField) and name in self.columns
        ]
        self.function_cells: dict[str, list[Cell]] = {}  # Those that are made from each's value.
        for function in () if problems else self.functions:
            with _collecting(problems):
                self._bind_function(function)
        if problems:
            problems[0].others = problems[1:]
            raise problems[0]
        self.slots = len(self.cells) + len(self.stored)
        blank = self._blank_values()
        self.blank = [cell.compute(blank) for cell in self.cells.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _schema_of, (self.model, self.name)

    # What indexes call as they bind. Asking twice for one name gives the same object.

    def column(self, path: str, whole: Codec | None = None) -> Column:
        path = canonical_path(self.model, path)
        if path not in self.columns:
            self.columns[path] = resolve_column(self, path, whole)
        return self.columns[path]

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

        def elements(values: Values) -> str:
            found = {NULL if value is None else encode(value) for value in values[path] or [None]}
            return SEP.join(sorted(found))

        compute = elements if source.is_array else many if source.group else one
        details = {"group": source.group, "in_sql": not source.in_python} | details
        return self.cell(name, compute, **details)

    def value_cell(self, column: Column) -> Cell:
        return self.mapped_cell(column.path, column, column.codec.encode, column=column)

    def pack(self, cell: Cell, packing: Packing | None = None) -> None:
        column = cell.column
        super().pack(cell, packing or (column and packing_for(column.codec, column.field)))

    def list_values(self, cell: Cell, is_array: bool = False) -> None:
        super().list_values(cell, bool(cell.column and cell.column.is_array))

    def answer(self, path: str, column: Any = ..., /, **lookups: Callable[[Any], Filter]) -> None:
        """Register lookups. Give ``column`` as None if their cells have one value for each row."""
        column = self.columns[path] if column is ... else column
        known = self.lookups.setdefault(path, {})
        for name, make in lookups.items():
            known.setdefault(name, Answer(make, column))

    def answer_name(self, index: Index, **lookups: Callable[[Any], Filter]) -> None:
        """Register lookups on a name that is the index's own."""
        name = index.field
        self._require_free(index)
        self.named[name] = index
        self.answer(name, None, **lookups)

    def answer_nearest(self, index: Index) -> None:
        """Let ``nearest(<the index's field>, value)`` sort rows by the index's own score."""
        self.distances[index.field] = index

    def nearest(self, name: str, value: object, attribute: str, exact: bool = False) -> Score:
        score = self.distances[name].nearest(value)
        score.name, score.schema, score.recipe = attribute, self, (name, value, attribute, exact)
        score.is_approximate &= not exact
        return score

    def _require_free(self, index: Index) -> None:
        name = index.field
        taken = name in self.named or name in self.computed or split_path(self.model, name)[0]
        if taken or "__" in name:
            raise InvalidDeclaration(
                "E005",
                f"The name of {index!r} is taken by a field or an index, or has '__' in it.",
                "Choose another name.",
            )

    def _can_encode(self, path: str) -> bool:
        """A CharField whose column is a date, for one, gives values that its codec refuses."""
        try:
            declared = resolve_column(self, path).declared
        except InvalidDeclaration:  # The name is the index's own, or bind() reports it.
            return True
        return not (declared and declared.in_values)

    def _compute(self, index: Index) -> None:
        """Several indexes may have one expression, and only one of them need spell it out."""
        name, known = index.field, self.computed.get(index.field)
        if index.options.get("compute") is not None:
            if not (isinstance(known, FunctionField) and known.is_declared_by(index.options)):
                self._require_free(index)
                self.computed[name] = FunctionField(self, name, index.options)
            return
        expression = index.expression() if callable(index.expression) else index.expression
        if expression is None or (known and known.expression == expression):
            return
        self._require_free(index)
        try:
            self.computed[name] = ComputedField(self, name, expression)
        except Exception as error:  # Each field and function has its own way to refuse.
            text = f"The expression {name!r} is not valid for {self.model._meta.label}."
            raise InvalidDeclaration("E011", text, str(error)) from None

    def _bind_function(self, function: FunctionField) -> None:
        name, blank = function.name, self._blank_values()
        others = {path: value for path, value in blank.items() if path != name}
        cells = [cell for cell in self.cells.values() if not _can_be_made(cell, others)]
        if not all(_can_be_made(cell, {name: None}) for cell in cells):
            text = f"An index combines {name!r}, which Python computes, with another value."
            raise InvalidDeclaration("E012", text, "Store the value in a column of its own.")
        self.function_cells[name] = cells
        self.cell(function.inputs, lambda values: values.get(function.inputs) or "")

    def columns_of(self, cell: Cell) -> Sequence[Column]:
        """Return the columns that a cell just encodes or sorts, if any."""
        column = cell.column or cell.sorts
        return self.key.columns if cell is self.key.cell else [column] if column else []

    def _primary_key(self) -> PrimaryKey:
        fields = self.model._meta.pk_fields
        key = PrimaryKey(fields, [self.column(field.name) for field in fields])
        key.cell = self.cell("pk", key.id_in) if key.composite else self.value_cell(key.columns[0])
        self.answer("pk", key.cell.column, **key.lookups())
        self.orderings["pk"] = key.cell
        return key

    def _answer_array(self, column: Column) -> None:
        cell = self.value_cell(column)
        state = self.cell(f"array:{column.path}", partial(array_state, column.path))
        self.pack(state)
        array = ArrayLookups(column, cell, self.listed[cell], state)
        lookups = {name: getattr(array, name) for name in ("contains", "overlap", "contained_by")}
        self.answer(column.path, None, isnull=Comparisons(column, state, str).isnull, **lookups)

    def _answer_equality(self, column: Column) -> None:
        if column.is_array:
            self._answer_array(column)
        elif column.codec.kind == "text" and column.path not in self.cells:
            cell = self.mapped_cell(f"digest:{column.path}", column, _digest)
            self.answer(column.path, **Comparisons(column, cell, _digest).equality())
            self.pack(cell, Packing(limbs=1))
        else:
            cell, kind = self.value_cell(column), KeyComparisons if column.key else Comparisons
            self.answer(column.path, **kind(column, cell, column.codec.encode).equality())
            if cell not in self.listed:
                self.pack(cell)

    def _blank_values(self) -> Values:
        related = {c.path: [None] for c in self.columns.values() if c.group and not c.is_array}
        return dict.fromkeys(self.columns) | related

    def _stored(self, store: Sequence[str]) -> list[Stored]:
        paths = {f: canonical_path(self.model, f.name) for f in self.model._meta.concrete_fields}
        wanted = {canonical_path(self.model, name): name for name in store}
        opaque = {path for path, column in self.columns.items() if column.is_opaque}
        paths = {field: path for field, path in paths.items() if path not in opaque}
        stored = [
            Stored(field, path, codec, path in wanted)
            for field, path in paths.items()
            if (path in wanted or path in self.columns) and (codec := codec_for(field))
        ]
        for path in wanted.keys() - {item.path for item in stored} - {"pk", *opaque}:
            raise InvalidDeclaration(
                "E006",
                f"store names {wanted[path]!r}, which Redis cannot hold.",
                "Name only columns of the model itself, of Django's own field types.",
            )
        return [item for item in stored if self._can_encode(item.path)]

    # The pure functions that sync, rebuild and verify share.

    def records(
        self, rows: Sequence[Values], held: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """Return each row's record by its id: see engine/records.py.

        ``held`` has earlier records, so that an unchanged text is not analysed again.
        """
        if not rows:
            return {}
        spared = self._analysed_cells if held else {}
        cells = [[] if c in spared else list(map(c.compute, rows)) for c in self.cells.values()]
        earlier = [self._intact(held.get(row_id)) for row_id in cells[0]] if held and spared else ()
        for cell, text in spared.items():
            cells[cell.position] = [
                old[cell.position] if old and old[text.position] == now else cell.compute(row)
                for row, old, now in zip(rows, earlier, cells[text.position], strict=True)
            ]
        stored = [item.slots(rows) for item in self.stored]
        stored += [[NOT_STORED] * len(rows)] * (self.slots - len(cells) - len(stored))
        return dict(zip(cells[0], map(END.join, zip(*cells, *stored, strict=True)), strict=True))

    @cached_property
    def _analysed_cells(self) -> dict[Cell, Cell]:
        """The cells of words, each with a cell that changes whenever its text does."""
        found: dict[Cell, Cell] = {}
        for path, column in self.columns.items():
            text = self.cells.get(path) or self.cells.get(f"digest:{path}")
            if text and text.in_sql and column.kind == "text" and not column.is_array:
                alone = {path: [""] if column.group else ""}
                words = (c for c in self.cells.values() if not c.in_sql and _can_be_made(c, alone))
                found |= {cell: text for cell in words if not _can_be_made(cell, {})}
        return found

    def _intact(self, record: str | None) -> Cells | None:
        slots = record.split(END) if record else []
        return slots if len(slots) == self.slots and not slots[self.unreadable.position] else None

    def partial_record(self, values: Values, errors: dict[str, str]) -> str:
        """Return the record of a row that has no value at the paths in ``errors``, if any.

        Each cell that needs one of those, or that fails, is as for NULL and joins the errors.
        Such a record stores no field, so a page reads the row from the database.
        """
        try:
            if not errors:
                return self.records([values]).popitem()[1]
        except Exception as error:
            failure = str(error)
        readable = {path: value for path, value in values.items() if path not in errors}
        related = (c.path for c in self.columns.values() if c.group and not c.is_array)
        blank = dict.fromkeys(values) | {path: [None] * len(values[path]) for path in related}
        cells = []
        for cell in self.cells.values():
            try:
                cells.append(cell.compute(readable))
            except Exception as error:  # An analyzer is the project's own code.
                cause = errors.get(str(error.args[0])) if type(error) is KeyError else None
                errors.setdefault(cell.name, cause or str(error))
                cells.append(cell.compute(blank))
        if not errors:  # No cell has failed, so a stored value has.
            errors["store"] = failure
        cells[self.unreadable.position] = SEP.join(map(encode_text, sorted(errors)))
        return END.join([*cells, *[NOT_STORED] * (self.slots - len(cells))])

    def unreadable_in(self, cells: Cells) -> list[str]:
        names = cells[self.unreadable.position]
        return names.split(SEP) if names else []


@contextmanager
def _collecting(problems: list[InvalidDeclaration]) -> Iterator[None]:
    """Go on after a wrong index, so that one run of the checks reports them all."""
    try:
        yield
    except InvalidDeclaration as problem:
        problems.append(problem)


def _can_be_made(cell: Cell, values: Values) -> bool:
    try:
        cell.compute(values)
    except KeyError:
        return False
    return True


def _digest(text: str) -> str:
    """Stand for a text that is only ever tested for equality, without a second copy of it."""
    if len(text) <= 7:
        return encode_text(text)
    # No encoded text starts like this, and six bytes of the digest fit in a column's first limb.
    return f"{PAST}\x05{b85encode(blake2b(text.encode(), digest_size=16).digest()).decode()}"


def _schema_of(model: type[Model], name: str) -> object:
    return getattr(model, name)._redis_schema
