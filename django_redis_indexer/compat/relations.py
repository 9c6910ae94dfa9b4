"""The joins that Django makes for a relation, and the columns that a field depends on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Field, ForeignKey, Model
from django.db.models.query_utils import check_rel_lookup_compatibility
from django.db.models.sql import Query

RELATIONS_HINT = "Use only foreign keys, many-to-many fields, generic relations and tags."


def can_follow(field: Any) -> bool:
    steps = getattr(field, "path_infos", ())
    return not field.is_relation or (bool(steps) and all(can_join(s.join_field) for s in steps))


def can_join(join_field: Any) -> bool:
    """A ForeignObject has no one column that says which rows it joins."""
    return _is_by_key(join_field) or any(
        map(content_type_beside, join_field.get_joining_fields()[0])
    )


def content_type_beside(field: Field) -> Any:
    """Return the other half of a GenericForeignKey, if this field holds the ids of one."""
    meta = field.model._meta
    keys = (key for key in meta.private_fields if getattr(key, "fk_field", None) == field.name)
    return next((meta.get_field(key.ct_field) for key in keys), None)


class Join(NamedTuple):
    name: str
    near: Any  # The field that it compares in the table that it leaves.
    far: Any  # The one in the table that it reaches.
    is_direct: bool  # The table that it leaves has the key.
    is_generic: bool


def joins_along(model: type[Model], names: list[str]) -> tuple[list[Join], Sequence[Any]]:
    """Return the joins on a path, and the fields that the path ends in."""
    query: Any = Query(model)
    steps, _, last, _ = query.names_to_path(names, model._meta)
    return [_join(step.join_field, step.direct) for step in steps], last


def _join(field: Any, is_direct: bool) -> Join:
    near, far = field.get_joining_fields()[0]
    return Join(field.name, near, far, is_direct, not _is_by_key(field))


def _is_by_key(join_field: Any) -> bool:
    return isinstance(getattr(join_field, "field", join_field), ForeignKey)


def accepts_instance(relation: Any, instance: Model) -> bool:
    """Tell whether a filter on the relation may have the instance as its value."""
    wanted = relation.related_model._meta
    return check_rel_lookup_compatibility(instance._meta.model, wanted, relation)


def inputs_of(generated: Any) -> list["Field[Any, Any]"]:
    """Return the fields that a GeneratedField is computed from."""
    query: Any = Query(generated.model)
    columns = query._gen_cols([generated.expression.resolve_expression(query)])
    return [column.target for column in columns]
