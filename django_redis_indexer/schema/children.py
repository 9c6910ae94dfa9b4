"""``children=True``: one index for a model and for those that inherit its table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Model, Q

from ..engine.filters import Predicate, Test
from ..engine.structures import Cells, Posting, Terms
from ..storage.encoding import equal_to
from .binding import Index, Schema
from .paths import InvalidDeclaration, split_path

NAME = "child_models"  # In a row's values: the labels of those whose tables have it, with spaces.
LOOKUP = f"{NAME}__has"


def children_of(model: type[Model]) -> dict[type[Model], str]:
    """Return each model below this one that has its keys, and the path that leads to it."""
    found = {}
    for relation in model._meta.get_fields(include_parents=False):
        link = getattr(relation, "field", None)
        if getattr(relation, "parent_link", False) and link is link.model._meta.pk:  # type: ignore[union-attr]
            child: type[Model] = relation.related_model  # type: ignore[assignment]
            found[child] = relation.name
            found |= {c: f"{relation.name}__{path}" for c, path in children_of(child).items()}
    return found


@dataclass(slots=True, eq=False)
class IsChild(Test):
    label: str

    def holds(self, cells: Cells) -> bool:
        return self.label in cells[self.cell.position].split()


class ChildrenIndex(Index):
    """Tells which rows are each child's. ``models`` are their labels."""

    def __init__(self, field: str = NAME, *, models: Sequence[str] = ()) -> None:
        super().__init__(field, models=sorted(models))

    def bind(self, schema: Schema) -> None:
        every = children_of(schema.model).items()
        schema.children = {
            child: path
            for child, path in every
            if child._meta.label_lower in self.options["models"]
        }
        for child in schema.children:
            for name in (name for name in schema.computed if split_path(child, name)[0]):
                text = f"The name {name!r} is taken by a field of {child._meta.label}."
                raise InvalidDeclaration("E005", text, "Choose another name for the index.")
        self.key = schema.key.fields[0].name
        self.cell = schema.cell(NAME, lambda values: values.get(NAME) or "")
        self.postings = schema.add_postings(f"rows:{NAME}", self._postings, self.cell)
        schema.answer_name(self, has=self._has)

    def _postings(self, cells: Cells) -> Iterator[Posting]:
        return ((label, b"", b"") for label in cells[self.cell.position].split())

    def _has(self, label: str) -> Predicate:
        """Only the child's own queries ask this, and in SQL those have no other rows."""
        terms = [Terms(self.postings, (equal_to(label),))]
        always = Q((f"{self.key}__isnull", False))
        return Predicate(IsChild(self.cell, label), lambda vendor: always, terms=terms, exact=True)
