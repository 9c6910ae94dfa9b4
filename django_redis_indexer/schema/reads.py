"""Which columns an ``expression=`` or a ``condition`` reads, as paths from the indexed model."""

from functools import cache

from ..compat.descriptions import described
from ..compat.expressions import ComputedField
from ..compat.reads import FIXED_HINT, Reads, Refused, condition_query, require_one_value
from .binding import Schema
from .paths import InvalidDeclaration, split_path


@cache
def expression_reads(field: ComputedField) -> Reads:
    """Raise InvalidDeclaration if the value could change with no write to what it reads."""
    reads = Reads(field.model, split_path)
    try:
        require_one_value(field.query, field.value)
        reads.add(field.query)
        _require_repeatable(field)
    except Refused as refusal:
        what, hint = refusal.args
        raise InvalidDeclaration("E011", f"The expression {field.name!r} {what}.", hint) from None
    return reads


@cache
def condition_reads(schema: Schema) -> Reads:
    reads = Reads(schema.model, split_path, is_condition=True)
    if schema.condition:
        query = condition_query(schema.model, schema.condition)
        try:
            reads.add(query)
        except Refused as refusal:
            what, hint = refusal.args
            raise InvalidDeclaration("E007", f"The condition {what}.", hint) from None
    return reads


def _require_repeatable(field: ComputedField) -> None:
    """A manager may put the time in a subquery's filter, where it would then stand still."""
    for index in field.schema.indexes:
        made_by_call = index.field == field.name and callable(index.expression)
        if made_by_call and described(index.expression()) != described(field.expression):
            raise Refused("is different each time that it is made, as with now()", FIXED_HINT)
