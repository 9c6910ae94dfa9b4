"""Which SQL types compare as an index does. SQL answers for a column of any other type.

A field's class does not settle that: a CharField's column may be a cidr, a citext or an enum.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from django.conf import settings
from django.db import connections, router
from django.db.models import Field, Lookup, Model, TextField
from django.db.models.expressions import BaseExpression, Col
from django.db.models.functions import Collate

from ..compat.expressions import Computed, selected_by
from ..storage.encoding import codec_for, overrides, value_field

# Patterns for the start of a type's name, by the kind of a field's values.
_INTEGER = r"(tiny|small|medium|big)?int(eger|[248])?|(small|big)?serial[248]?"
_VARYING = r"n?varchar|character varying|(tiny|medium|long)?text|clob"
_CHARACTERS = rf"{_VARYING}|n?char(acter)?"
_EVERYWHERE = {
    "integer": _INTEGER,
    "decimal": "numeric|decimal",
    "date": "date",
    "binary": r"bytea|(tiny|medium|long)?blob|(var)?binary",
}
_SQLITE = _EVERYWHERE | {
    "text": _CHARACTERS,
    "boolean": rf"bool(ean)?|{_INTEGER}",
    "float": "double|real|float",
    "datetime": "datetime|timestamp",
    "time": "time",
    "duration": _INTEGER,
    "uuid": rf"uuid|{_CHARACTERS}",
    "ip": _CHARACTERS,
    "json": rf"json|{_CHARACTERS}",
}
_USUAL = {
    "sqlite": _SQLITE,
    "mysql": _SQLITE | {"float": "double|real"},  # Its FLOAT has four bytes.
    "postgresql": _EVERYWHERE
    | {
        "text": _VARYING,  # A char(n) is padded with spaces, which comparisons ignore.
        "boolean": "bool(ean)?",
        "float": r"double|float8|float(?!\()",
        "datetime": "timestamptz|timestamp",
        "time": "time(?!.*with time zone)",
        "duration": "interval",
        "uuid": "uuid",
        "ip": "inet",
        "json": "jsonb",
    },
}
# Collations that sort by code point, and those of PostgreSQL that at least call no two texts equal.
_BYTEWISE = re.compile(r"c|posix|c\.utf-?8|ucs_basic|pg_c_utf8|pg_unicode_fast|binary|\w+_bin")
_DETERMINISTIC = re.compile(r"default|unicode|[\w-]+-x-icu|[a-z]{2,3}_[a-z]{2}([.@][\w.@-]+)?")


class Difference(NamedTuple):
    """Why the database orders a column's values otherwise than an index does."""

    cause: str  # Such as "the type cidr".
    in_equality: bool = True  # It may also find other values equal.
    in_values: bool = False  # The driver may give values that the field's codec cannot encode.


def type_difference(field: Field, sql_type: str, vendor: str) -> Difference | None:
    """Compare the type of a field's column with those that the field's class stands for."""
    name, is_array = sql_type.lower().strip(), value_field(field) is not _element(field)
    kind, usual = _kind(field), _USUAL.get(vendor, {})
    if not name or kind not in usual:
        return None
    same_shape = is_array == bool(re.search(r"\[\d*\]|\barray$", name))
    if same_shape and _is_named(name, usual[kind]) and _keeps_values(field, name, vendor):
        return None
    # Drivers give text for a type that they do not know, such as an enum.
    others = "|".join(usual[each] for each in usual.keys() - {"text", "ip"})
    is_text = kind == "text" and same_shape and not is_array
    in_values = not is_text or _is_named(name, rf"{others}|real|float4?|json|year|\w+range")
    return Difference(f"the type {sql_type}", in_values=in_values)


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.match(rf"({pattern})(?![\w.])", name))


def _keeps_values(field: Field, name: str, vendor: str) -> bool:
    """Tell whether a type of the right family has the field's decimal places and time zone."""
    if _kind(field) == "decimal" and vendor != "sqlite":
        sizes = re.search(r"\(\s*\d+\s*(?:,\s*(\d+)\s*)?\)", name)
        return sizes is not None and int(sizes[1] or 0) == _element(field).decimal_places
    if _kind(field) == "datetime" and vendor == "postgresql" and settings.USE_TZ:
        return name.startswith("timestamptz") or "with time zone" in name
    return True


def collation_difference(name: str, deterministic: bool | None = None) -> Difference | None:
    """Only the catalog knows if a collation is ``deterministic``. Otherwise its name must tell."""
    if not name or _BYTEWISE.fullmatch(name.lower()):
        return None
    if deterministic is None:
        deterministic = bool(_DETERMINISTIC.fullmatch(name.lower()))
    return Difference(f"the collation {name}", in_equality=not deterministic)


def declared_difference(field: Field, model: type[Model]) -> Difference | None:
    """Go by what a field says of its column, in the database that ``model`` is routed to."""
    element = _element(field)
    collation = getattr(element, "db_collation", None) or ""
    for each in value_field(field), element:
        if not overrides(each, "db_type", "db_parameters"):
            continue
        # A project's code may need a request or a connection. The catalog then decides alone.
        with suppress(Exception):
            connection = connections[router.db_for_write(model)]
            declared = each.db_parameters(connection)
            sql_type = declared["type"] or ""
            if difference := type_difference(each, sql_type, connection.vendor):
                return difference if field is each is element else _as_part(difference, field)
            collation = collation_in(sql_type) or declared.get("collation") or collation
    return collation_difference(collation)


def _as_part(difference: Difference, field: Field) -> Difference:
    """A driver parses no array of a type that it does not know."""
    is_array = value_field(field) is not _element(field)
    return difference._replace(in_values=difference.in_values or is_array)


def collation_in(definition: str) -> str:
    found = re.search(r"""\bcollate\s+["'`]?([\w.@-]+)""", definition, re.IGNORECASE)
    return found[1] if found else ""


def fields_behind(expression: BaseExpression) -> list[Any]:
    """Return the fields whose types and collations an expression's value may have."""
    own = expression.output_field
    return [field for field in (own, *_operands(expression)) if _kind(field) == _kind(own)]


def _operands(expression: object) -> Iterator[Any]:
    if isinstance(expression, Col):
        yield expression.target
    elif isinstance(expression, Computed):
        yield from fields_behind(expression.target.value)
    elif isinstance(expression, Collate):
        yield TextField(db_collation=vars(expression)["collation"])
    elif (selected := selected_by(expression)) is not None:
        for each in selected:
            yield from _operands(each)
    elif not isinstance(expression, Lookup):  # A condition only chooses among values.
        for source in getattr(expression, "get_source_expressions", list)():
            yield from _operands(source)


def _element(field: "Field[Any, Any]") -> Any:
    """Return the field of the values, or of an array's elements."""
    found: Any = value_field(field)
    return _element(found.base_field) if found.get_internal_type() == "ArrayField" else found


def _kind(field: "Field[Any, Any]") -> str:
    codec = codec_for(_element(field))
    return codec.kind if codec else ""
