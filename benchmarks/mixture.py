"""Random queries on the products, and three filters that are costly on purpose."""

import operator
import random
import re
from datetime import timedelta
from functools import reduce
from typing import NamedTuple

from django.db.models import Q

from .catalogue import SITE
from .data import words

ORDERABLE = ("name", "url", "sold", "price", "added")
FACETED = ("continent", "country", "brand", "active", "tags")
OFFSETS = (0, 0, 0, 20, 200, 1000, 10_000, 100_000)
PAGE = 20


class Request(NamedTuple):
    """Each of `filters` is one call of filter(). With no `order` and no `facets`, it is a count."""

    filters: list
    order: tuple = ()
    offset: int = 0
    facets: tuple = ()

    def __str__(self):
        what = f"facets of {', '.join(self.facets)}" if self.facets else "count"
        if self.order:
            what = f"page at {self.offset:,} by {', '.join(self.order)}"
        return f"{what}: {' AND '.join(map(describe, self.filters)) or 'all rows'}"


def describe(node):
    if not isinstance(node, Q):
        lookup, value = node
        text = f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)
        return f"{lookup}={text.replace(SITE, '…/')}"
    text = f" {node.connector} ".join(map(describe, node.children))
    return f"{'NOT ' * node.negated}({text})" if node.negated or len(node) > 1 else text


def lookups(node):
    if isinstance(node, Q):
        return [lookup for child in node.children for lookup in lookups(child)]
    return [node[0]]


def tag_tests(filters):
    return sum(lookup.startswith("tags") for node in filters for lookup in lookups(node))


class Drawing:
    """Most values come from one product, so that filters often have rows in common."""

    def __init__(self, products, rng):
        self.products, self.rng, self.anchor = products, rng, rng.choice(products)

    def value(self, field, elsewhere=0.3):
        row = self.rng.choice(self.products) if self.rng.random() < elsewhere else self.anchor
        while getattr(row, field) in (None, []):
            row = self.rng.choice(self.products)
        return self.rng.choice(row.tags) if field == "tags" else getattr(row, field)

    def member(self):
        field = self.rng.choice((*FACETED, "brand", "tags"))
        if field == "active" or self.rng.random() < 0.6:
            return Q((field, self.value(field)))
        more = [self.value(field, 1) for _ in range(self.rng.choice((1, 2, 5, 20)))]
        return Q((f"{field}__in", sorted({self.value(field), *more})))

    def comparison(self):
        field = self.rng.choice((*ORDERABLE, "sold", "price"))
        lookup, value = self.rng.choice(("gte", "lt", "range", "range")), self.value(field)
        if lookup != "range":
            return Q((f"{field}__{lookup}", value))
        if field == "added":
            span = timedelta(days=self.rng.choice((1, 30, 365)))
            return Q(added__range=(value - span, value + span))
        return Q((f"{field}__range", sorted([value, self.value(field, 1)])))

    def text(self):
        name, url = self.value("name"), self.value("url")
        tests = [
            Q(name__startswith=name[: self.rng.randint(1, 3)]),
            Q(url__startswith=url[: len(SITE) + self.rng.randint(2, 20)]),
        ]
        plain = [word for word in words(name) if re.fullmatch("[a-z]+", word)]
        return self.rng.choice(tests + [Q(name__contains_word=word) for word in plain[:1]])

    def null(self):
        field = self.rng.choice(("brand", "price", "added"))
        return Q((f"{field}__isnull", self.rng.random() < 0.5))

    def tree(self, depth):
        if depth == 0 or self.rng.random() < 0.25:
            kinds = (self.member, self.comparison, self.text, self.null)
            node = self.rng.choices(kinds, (9, 7, 3, 1))[0]()
        else:
            join = self.rng.choice((operator.and_, operator.and_, operator.or_))
            node = reduce(join, [self.tree(depth - 1) for _ in range(self.rng.randint(2, 3))])
        return ~node if self.rng.random() < 0.15 else node

    def filters(self):
        if self.rng.random() < 0.05:
            return []
        # Two tests of the tags in one call would have to hold for the same tag, which nobody wants.
        while tag_tests([tree := self.tree(self.rng.choice((1, 1, 2, 2, 3)))]) > 1:
            pass
        return [tree, Q(tags=self.value("tags"))] if self.rng.random() < 0.1 else [tree]

    def request(self):
        filters, kind = self.filters(), self.rng.choice(("page", "page", "count", "facets"))
        if kind == "count":
            return Request(filters)
        if kind == "facets":
            return Request(filters, facets=tuple(self.rng.sample(FACETED, self.rng.randint(1, 3))))
        fields = self.rng.sample(ORDERABLE, self.rng.choice((1, 1, 2)))
        order = tuple(self.rng.choice(("", "-")) + field for field in fields)
        return Request(filters, order, self.rng.choice(OFFSETS))


def draw(data, seed, number):
    """Each query has its own seed, so that it can be run again alone."""
    return Drawing(data.products, random.Random(f"{seed} {number}")).request()


def costly(data, seed):
    rng = random.Random(seed)
    common = [word for word, _ in data.name_words.most_common() if re.fullmatch("[a-z]+", word)]
    drawing = Drawing(data.products, rng)
    # Neither field has NULLs, so XOR means the same to everyone.
    tests = [Q(sold__gte=drawing.value("sold", 1)) for _ in range(12)]
    tests += [Q(country=drawing.value("country", 1)) for _ in range(12)]
    filters = {
        "900 ORed words": Q(*(("name__contains_word", w) for w in common[:900]), _connector=Q.OR),
        "A 24-way XOR": reduce(operator.xor, tests),
        "200,000 `in` values": Q(sold__in=rng.sample(range(400_000), 200_000)),
    }
    return {title: Request([node]) for title, node in filters.items()}
