"""What an index kind is made of. docs/architecture.md shows how to add one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import FloatField

from .columns import Column, InvalidDeclaration

if TYPE_CHECKING:
    from .filters import Node
    from .schema import Schema

Values = dict[str, Any]  # A row from the database, by path. A to-many path has a list.
Cells = Sequence[str]  # A row as Redis holds it. The first cell is its id.
_ONLY_FOR = {"array": "Use a SetIndex.", "point": "Use a GeoIndex, with no lat and lon."}


@dataclass(frozen=True, eq=False)
class Cell:
    """One string in every row's record. Filters test cells, and entries derive from them."""

    name: str
    position: int
    compute: Callable[[Values], str]
    column: Column | None = None  # Set if the cell is just that column's encoded value.
    group: str | None = None  # Set if the cell has one value for each related row.
    sorts: Column | None = None  # Set if the cell is only for the order of that column's values.


class Measure:
    """A number that a query computes for each row, and sets on its instance as ``name``."""

    name: str
    schema: "Schema"
    filter: "Node"  # The rows that have it.

    def sql(self) -> Any:
        """Return the expression for it, or None if only an index can compute it."""

    @staticmethod
    def field() -> Any:
        """Return the output field of that expression."""
        return FloatField()

    @staticmethod
    def to_sql(number: float) -> float:
        """Turn the number that rows are sorted by into the one that SQL works with."""
        return number

    @staticmethod
    def present(number: float) -> Any:
        """Turn it into the value of the attribute."""
        return number


class SortKey(NamedTuple):
    by: Cell | Measure
    descending: bool = False
    nulls_least: bool = False  # As a rule, NULL is greater than every value.


class Index:
    """A declaration. Each model that has it binds a copy of its own."""

    def __init__(self, field: str, **options: Any) -> None:
        if not isinstance(field, str):
            raise TypeError(f"{type(self).__name__} takes the name of a field, not {field!r}.")
        self.field = field
        self.options = options
        self.expression = expression = options.get("expression")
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

    def column(self, schema: "Schema", path: str, kinds: Sequence[str] = ()) -> Column:
        column = schema.column(path)
        kind = "array" if column.is_array else column.codec.kind
        if kind not in kinds and (kinds or kind in _ONLY_FOR):
            text = f"{self!r} cannot use {path!r}, which holds {kind} values."
            hint = _ONLY_FOR.get(kind, f"It takes these: {', '.join(kinds)}.")
            as_text = f' For the text of a key, give it a name and expression=KT("{path}").'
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
