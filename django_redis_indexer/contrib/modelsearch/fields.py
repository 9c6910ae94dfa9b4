"""What one entry of ``search_fields`` gives for an instance, and which columns that comes from."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from django.db.models import Manager, Model
from modelsearch.index import RelatedFields

from ...compat.relations import can_follow
from ...schema.paths import split_path


class Entry(NamedTuple):
    relations: tuple[Any, ...]  # The RelatedFields that it is inside, outermost first.
    field: Any

    @property
    def path(self) -> str:
        return "__".join(each.field_name for each in (*self.relations, self.field))

    def values(self, instance: Model) -> Iterator[object]:
        """``compute=`` makes text of these, whatever collections they are in."""
        if not self.relations:
            yield self.field.get_value(instance)
            return
        value = self.relations[0].get_value(instance)
        for related in value.all() if isinstance(value, Manager) else filter(None, [value]):
            yield from Entry(self.relations[1:], self.field).values(related)

    def reads(self, model: type[Model]) -> list[str]:
        """Return paths for ``depends_on``. A method may read any column of its own row."""
        fields, rest = split_path(model, self.path)
        names = [field.name for field in fields]
        if not all(map(can_follow, fields)):
            fields, names, rest = [], [], ["its own columns"]
        if not rest:
            return ["__".join([*names[:-1], getattr(fields[-1], "attname", names[-1])])]
        owner = (fields and fields[-1].related_model) or model
        own = [field.attname for field in owner._meta.concrete_fields]
        more = self.field.kwargs.get("depends_on", ())
        return ["__".join([*names, name]) for name in (*own, *more)]


def entries(fields: Iterable[Any], kind: type, relations: tuple[Any, ...] = ()) -> Iterator[Entry]:
    for field in fields:
        if isinstance(field, RelatedFields):
            yield from entries(field.fields, kind, (*relations, field))
        elif isinstance(field, kind):
            yield Entry(relations, field)
