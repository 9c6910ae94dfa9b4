"""Many shapes of field on one model. PROPERTY_SEEDS=50 tries more of their arrangements.

No valid value may count as unreadable, and each must come back as the ORM gives it.
"""

import json
import os
import random
from io import StringIO
from itertools import combinations_with_replacement, count, pairwise

import pytest
from django.core.management import call_command
from django.db import models

from django_redis_indexer import RedisManager, WordIndex
from django_redis_indexer.testing import assert_index_matches
from tests.support.fields import with_bytes
from tests.support.fixtures import no_sql_on
from tests.support.marks import slow
from tests.support.scratch import Scratch, forget_models, keys, transactional_db  # noqa: F401
from tests.support.shapes import SCALARS, SHAPES

each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 1))))
ROLES = ["stored", "indexed", "both"]
MOST_FIELDS = 40  # MySQL's limit on the size of a row allows few more.


class Table:
    """A model with a field for each (shape, role), and a title by which every row is found."""

    numbers = count()

    def __init__(self, create, rng, columns):
        self.rng, self.shapes, self.indexed, self.stored = rng, {}, [], []
        members = {"__module__": __name__, "title": models.CharField(max_length=9, default="shirt")}
        indexes = [WordIndex("title")]
        for number, (kind, role) in enumerate(columns):
            name, shape = f"{kind}_{number}", SHAPES[kind]
            members[name], self.shapes[name] = shape.field(null=True), shape
            if role != "stored":
                indexes.append(rng.choice(shape.kinds)(name + shape.key))
                self.indexed.append((name, kind))
            if role != "indexed":
                self.stored.append(name)
        members["redis_objects"] = RedisManager(*indexes, store=self.stored)
        self.model = create(type(f"Row{next(self.numbers)}", (Scratch,), members))

    def add_rows(self, size):
        """Each field takes NULL and each of its values in turn, in an order of its own."""
        rows = [self.model() for _ in range(size)]
        for name, shape in self.shapes.items():
            values = self.rng.sample([None, *shape.values], len(shape.values) + 1)
            for number, row in enumerate(rows):
                setattr(row, name, values[number % len(values)])
        self.model.objects.bulk_create(rows)

    def check(self, build, size):
        self.add_rows(size)
        build(self.model)
        self.add_rows(size // 4 + 1)  # These take the way of a sync, and not of a rebuild.
        self.check_that_every_row_is_readable()
        self.check_values()
        for name, kind in self.rng.sample(self.indexed, min(12, len(self.indexed))):
            self.check_a_lookup(name, kind)
        assert_index_matches(self.model)

    def check_that_every_row_is_readable(self):
        output = StringIO()
        call_command("redis_index", "status", self.model._meta.label, "--json", stdout=output)
        (status,) = json.loads(output.getvalue())
        assert status["state"] == "ready", status["detail"]
        assert status["rows"] == self.model.objects.count()
        found = self.model.redis_objects.search("shirt").only("pk")
        assert keys(found) == keys(self.model.objects.only("pk"))

    def check_values(self):
        """An index of an array or of a JSON key need not hold the whole value."""
        held = [*dict.fromkeys([*self.stored, *(n for n, kind in self.indexed if kind in SCALARS)])]
        ours, theirs = self.model.redis_objects.order_by("pk"), self.model.objects.order_by("pk")
        for read in instances, values:
            for names in held, self.rng.sample(held, min(2, len(held))):
                with no_sql_on(self.model):
                    found = read(ours, names)
                assert_alike(found, read(theirs, names))
        assert_alike(instances(ours, self.shapes), instances(theirs, self.shapes))

    def check_a_lookup(self, name, kind):
        shape, rows = self.shapes[name], self.model.redis_objects.only("pk")
        held = dict(self.model.objects.values_list("pk", name))
        lookup = {f"{name}{shape.key}__isnull": True}
        if kind.startswith("json"):  # By brute force, since SQLite cuts a key short at a NUL.
            missing = [pk for pk in sorted(held) if not has_key(held[pk], shape.key)]
        else:
            missing = keys(self.model.objects.filter(**lookup))
        assert keys(rows.filter(**lookup)) == missing, name
        if kind in SCALARS:  # By brute force, since MySQL ignores case and trailing spaces.
            value = self.rng.choice(shape.values)
            expected = [pk for pk in sorted(held) if held[pk] == value or same_nan(held[pk], value)]
            assert keys(rows.filter(**{name: value})) == expected, (name, value)
        elif kind.endswith("_array"):
            some = self.rng.sample(SCALARS[kind.removesuffix("_array")].values, 2)
            lookup = {f"{name}__{self.rng.choice(['contains', 'overlap', 'contained_by'])}": some}
            assert keys(rows.filter(**lookup)) == keys(self.model.objects.filter(**lookup)), lookup


def has_key(value, path):
    for key in path.split("__")[1:]:
        if not isinstance(value, dict) or key not in value:
            return False
        value = value[key]
    return True


def same_nan(one, two):
    return one != one and two != two


def instances(rows, names):
    return [{name: getattr(row, name) for name in names} for row in rows.only("pk", *names)]


def values(rows, names):
    return list(rows.values("pk", *names))


def assert_alike(found, expected):
    """By repr(), which tells 1 from True and from 1.0, and under which NaN equals itself."""
    for ours, theirs in zip(found, expected, strict=True):
        for name in theirs:
            assert repr(with_bytes(ours[name])) == repr(with_bytes(theirs[name])), name


@slow
@each_seed
@pytest.mark.parametrize("role", ROLES)
def test_every_shape_with_each_of_its_values(create, build, role, seed):
    rng = random.Random(f"{role} {seed}")
    columns = [(kind, role) for kind in rng.sample([*SHAPES] * 2, 2 * len(SHAPES))]
    Table(create, rng, columns).check(build, max(len(s.values) for s in SHAPES.values()) + 1)


@each_seed
def test_a_few_shapes_alone(create, build, seed):
    """One field that needs care may send a whole row down a slower and safer path."""
    rng = random.Random(seed)
    for _ in range(6):
        kinds = rng.choices([*SHAPES], k=rng.choice([2, 2, 3]))
        Table(create, rng, [(kind, rng.choice(ROLES)) for kind in kinds]).check(build, 20)


def with_every_pair_as_neighbours(rng, kinds):
    """Return a short list of shapes in which any two, and any one twice, are side by side."""
    pairs = [*combinations_with_replacement(kinds, 2)]
    left, row = rng.sample(pairs, len(pairs)), []
    while left:
        first, second = pair = next((pair for pair in left if row and row[-1] in pair), left[0])
        left.remove(pair)
        if row and row[-1] in pair:
            row.append(second if row[-1] == first else first)
        else:
            row += pair
    assert {frozenset(pair) for pair in pairwise(row)} >= {frozenset(pair) for pair in pairs}
    return row


@slow
@each_seed
def test_every_pair_of_shapes_side_by_side(create, build, seed):
    rng = random.Random(seed)
    kinds = [*SCALARS, "json", "json_key"]
    for ending in "_array", "_grid":  # Each seed takes arrays of a few types of element.
        arrays = [kind for kind in SHAPES if kind.endswith(ending)]
        kinds += rng.sample(arrays, min(2, len(arrays)))
    kinds = with_every_pair_as_neighbours(rng, kinds)
    for start in range(0, len(kinds) - 1, MOST_FIELDS - 1):
        columns = [(kind, "both") for kind in kinds[start : start + MOST_FIELDS]]
        Table(create, rng, columns).check(build, 6)
