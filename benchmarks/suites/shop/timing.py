"""Loads the catalogue, and times a rebuild, pages, and the saving of a stock record."""

import random
from collections import Counter, defaultdict
from functools import partial
from statistics import median

from django.core.management import call_command
from django.db.models import F
from oscar.apps.catalogue.models import Category, Product, ProductAttributeValue, ProductCategory
from oscar.apps.partner.models import StockRecord

from benchmarks import tables
from benchmarks.measure import CALLS_PER_TURN, Result, problems, quickest_sql, race, timed
from benchmarks.report import Table, progress
from benchmarks.workload import Query
from django_redis_indexer.testing import assert_index_matches
from tests.third_party.oscar_shop import catalogue
from tests.third_party.oscar_shop.oracle import RANGES

from . import sides

SIDES = {
    "library": sides.Library,
    "postgresql by statements": sides.Statements,
    "postgresql by grouping": sides.Grouping,
    "postgresql in one pass": sides.OnePass,
    "summary table": sides.SummaryTable,
}


def run(servers, size, options):
    with progress(f"load {size:,} products"):
        call_command("migrate", run_syncdb=True, verbosity=0)
        catalogue.load(size)
        tables.execute(*(f"CREATE INDEX ON {index}" for index in sides.INDEXES), "VACUUM ANALYZE")
        tables.execute("CHECKPOINT")  # Otherwise it would run during the measurements.
    data, parts = Shop(), options.suites["shop"]
    if "pages" in parts:
        with tables.indexed(Product):
            yield pages(servers, data, options)
    if "rebuild" in parts:
        yield rebuilds()
    if "save" in parts:
        yield saves(data, options)


class Shop:
    """What arguments are drawn from."""

    def __init__(self):
        self.categories = {category.path: category for category in Category.objects.all()}
        self.records = list(StockRecord.objects.order_by("pk").values_list("pk", flat=True))
        links = ProductCategory.objects.filter(product__is_public=True).order_by("pk")
        links = list(links.values_list("product", "category__path"))
        self.links = [(product, path) for product, path in links if len(path) == 12]
        listed = {(product, path[:n]) for product, path in links for n in (4, 8, 12)}
        self.sizes = Counter(path for _, path in listed)
        leaves = sorted({path for _, path in self.links})
        smallest = set(sorted(leaves, key=self.sizes.get)[: len(leaves) // 10])
        self.rare_links = [(product, path) for product, path in self.links if path in smallest]
        self.options = defaultdict(dict)
        values = ProductAttributeValue.objects.values_list("product", "attribute__code")
        for product, code, name in values.annotate(name=F("value_option__option")):
            self.options[product][code] = name


def visit(data, rng, depth=None, links="links", filtered=True):
    """Draw a product, and a page of one of its categories. Each filter is on half of the time."""
    product, path = rng.choice(getattr(data, links))
    category = data.categories[path[: 4 * (depth or rng.randint(1, 3))]]
    if not filtered:
        return category, {"sort": "newest"}
    liked = [data.options[product], data.options[rng.choice(data.links)[0]]][: rng.randint(1, 2)]
    offered = {
        "brands": [options["brand"] for options in liked if "brand" in options],
        "colours": [options["colour"] for options in liked if "colour" in options],
        "price": rng.choice(RANGES),
        "in_stock": True,
    }
    choices = {name: value for name, value in offered.items() if rng.random() < 0.5}
    return category, choices | {"sort": rng.choice(list(sides.ORDERS))}


VISITS = {
    "Any category": visit,
    "Top level": partial(visit, depth=1),
    "Second level": partial(visit, depth=2),
    "Third level": partial(visit, depth=3),
    "The smallest tenth of those": partial(visit, depth=3, links="rare_links"),
    "The same, newest, with no filter": partial(visit, depth=3, links="rare_links", filtered=False),
}


class AfterASale:
    """Changes a stock record before each page, outside its time."""

    def __init__(self, side, data, options):
        self.side, self.records, self.does = side, data.records, side.does
        self.rng = random.Random(options.seed)

    def take_turn(self, name, calls):
        answers, result = {}, Result()
        for number, args in calls.items():
            restock(StockRecord.objects.get(pk=self.rng.choice(self.records))).save()
            answers |= result.add(self.side.take_turn(name, {number: args}))
        return answers, result


def pages(servers, data, options):
    made, rows, wrong = {name: side(servers, None) for name, side in SIDES.items()}, [], []

    def add(title, draw, sides, compare=True):
        query, rng = Query("page", title, draw, same), random.Random(options.seed)
        with progress(title):
            results = race(query, sides, data, options, compare)
        size = int(median(data.sizes[draw(data, rng)[0].path] for _ in range(1001)))
        rows.append([title, size, *figures(results)])
        wrong.extend(problems(query, results))

    for title, draw in VISITS.items():
        add(title, draw, made)
    # Each side's turn changes the answers, and nothing keeps the summary table up to date.
    del made["summary table"]
    writing = {name: AfterASale(side, data, options) for name, side in made.items()}
    add("Any category, after a change of stock", visit, writing, compare=False)
    assert_index_matches(Product)
    columns = ["Page", "Products", "library", "p95", "postgresql", "p95"]
    columns += ["Its quickest way", "Times faster", "summary table"]
    note = "Products is the median size of the category."
    return Table("A browse page: median ms", columns, rows, note, wrong)


def same(args, expected, given):
    return expected == given


def figures(results):
    library, sql = results["library"], quickest_sql(results)
    [way] = (name.removeprefix("postgresql ") for name in results if results[name] is sql)
    times = library.median, library.p95, sql.median, sql.p95
    summary = results["summary table"].median / 1000 if "summary table" in results else None
    return [*(t / 1000 for t in times), way, sql.over(library), summary]


def rebuilds():
    rows = []
    for workers in (1, 2):
        seconds, count = tables.time_rebuild(Product, workers)
        rows.append([f"rebuild --workers {workers}", seconds])
    sizes = [model.objects.count() for model in (Product, StockRecord)]
    note = "Of {:,} products and variants, with {:,} stock records.".format(*sizes)
    return Table(f"Indexing {count:,} browsable products", ["Build", "Seconds"], rows, note)


def restock(record):
    record.num_in_stock = 0 if record.net_stock_level > 0 else 10
    return record


def reprice(record):
    record.price = (record.price or 0) + 1
    return record


def saves(data, options):
    """One table cannot be with and without its index at once, so the two come one after another."""
    rng, changes = random.Random(options.seed), {"stock": restock, "price": reprice}
    seconds = defaultdict(list)

    def save_some(side):
        for _ in range(options.rounds * CALLS_PER_TURN):
            for name, change in changes.items():
                record = change(StockRecord.objects.get(pk=rng.choice(data.records)))
                seconds[name, side].append(timed(record.save))

    save_some("bare")
    with tables.indexed(Product):
        save_some("indexed")
        save_some("indexed")
        assert_index_matches(Product)
    save_some("bare")
    rows = []
    for name in changes:
        bare, indexed = (median(seconds[name, side]) * 1000 for side in ("bare", "indexed"))
        rows.append([name, bare, indexed, indexed - bare])
    note = "With Oscar's own receivers. Bare is with the index and its triggers dropped."
    return Table(
        "StockRecord.save(): median ms", ["Changed", "bare", "indexed", "Added"], rows, note
    )
