"""The page from the library, and from PostgreSQL in each way that may be quickest.

The ORM's sides keep the keys of attributes and options in memory, which saves them those joins.
"""

from bisect import bisect_right
from collections import Counter

from django.db import connection, models
from django.db.models import (
    Case,
    Count,
    Exists,
    F,
    FilteredRelation,
    Func,
    OuterRef,
    Q,
    Subquery,
    When,
)
from django.db.models.functions import Coalesce, Collate
from oscar.apps.catalogue.models import (
    AttributeOption,
    Category,
    Product,
    ProductAttribute,
    ProductCategory,
    ProductClass,
)
from oscar.apps.partner.models import StockRecord

from benchmarks import tables
from benchmarks.sides import Side
from tests.third_party.oscar_shop.browse import browse
from tests.third_party.oscar_shop.oracle import PAGE, RANGES

EDGES = [low for low, _ in RANGES[1:]]
FACETS = ("brand", "colour", "band")
SHOWN = ("pk", "title", "slug")
HUMAN = "en-US-x-icu"
ORDERS = {
    "price": ("price", "pk"),
    "newest": ("-date_created", "-pk"),
    "name": (Collate("title", HUMAN), "pk"),
}
BROWSABLE = "WHERE parent_id IS NULL AND is_public"
# Beside Oscar's own, which has one on each foreign key.
INDEXES = [
    f"catalogue_product (id) INCLUDE (structure, product_class_id, date_created) {BROWSABLE}",
    f"catalogue_product (date_created, id) {BROWSABLE}",
    f'catalogue_product (title COLLATE "{HUMAN}", id) {BROWSABLE}',
    "catalogue_product (parent_id, id) WHERE is_public AND parent_id IS NOT NULL",
    "catalogue_productcategory (category_id, product_id)",
    "catalogue_productattributevalue (product_id, attribute_id, value_option_id)",
    "catalogue_productattributevalue (value_option_id, attribute_id, product_id)",
    "partner_stockrecord (product_id, price) INCLUDE (num_in_stock, num_allocated)",
]


class Library(Side):
    def page(self, category, choices):
        page, facets = browse(category, **choices)
        return list(page), page.paginator.count, facets


class Band(Func):
    """The number of a price's range. Comparisons would each run its subquery again."""

    template = f"width_bucket(%(expressions)s, ARRAY{EDGES}::numeric[])"
    output_field = models.IntegerField()


def of_own_or_variants(make):
    own = StockRecord.objects.filter(product=OuterRef("pk"))
    variants = StockRecord.objects.filter(product__parent=OuterRef("pk"), product__is_public=True)
    return Case(When(structure=Product.PARENT, then=make(variants)), default=make(own))


class Statements(Side):
    """One statement for the rows, and one for each facet. The count follows from a facet."""

    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.names = dict(AttributeOption.objects.values_list("pk", "option"))
        self.options = {name: pk for pk, name in self.names.items()}
        self.paths = dict(Category.objects.values_list("pk", "path"))
        self.products = self.described()

    def described(self):
        products = Product.objects.browsable().order_by()
        for code in ("brand", "colour"):
            keys = list(ProductAttribute.objects.filter(code=code).values_list("pk", flat=True))
            chosen = Q(attribute_values__attribute__in=keys)
            products = products.alias(
                **{f"{code}_row": FilteredRelation("attribute_values", condition=chosen)}
            ).alias(**{code: F(f"{code}_row__value_option")})
        untracked = [kind.pk for kind in ProductClass.objects.filter(track_stock=False)]
        left = Q(num_in_stock__gt=Coalesce("num_allocated", 0))
        return products.alias(
            price=of_own_or_variants(lambda r: Subquery(r.order_by("price").values("price")[:1])),
            band=Band("price"),
            in_stock=Case(
                When(product_class__in=untracked, then=of_own_or_variants(Exists)),
                default=of_own_or_variants(lambda records: Exists(records.filter(left))),
            ),
        )

    def page(self, category, choices):
        tree = [pk for pk, path in self.paths.items() if path.startswith(category.path)]
        links = ProductCategory.objects.filter(category__in=tree)
        products = self.products.filter(pk__in=links.values("product"))
        if choices.get("in_stock"):
            products = products.filter(in_stock=True)
        chosen = {
            "brand": [self.options[name] for name in choices.get("brands", ())],
            "colour": [self.options[name] for name in choices.get("colours", ())],
            "band": [RANGES.index(choices["price"])] if "price" in choices else [],
        }
        chosen = {name: values for name, values in chosen.items() if values}
        rows, count, (brands, colours, bands) = self.ask(products, chosen, ORDERS[choices["sort"]])
        # As in the library, a chosen value is listed even if no product has it.
        brands = dict.fromkeys(chosen.get("brand", ()), 0) | brands
        colours = dict.fromkeys(chosen.get("colour", ()), 0) | colours
        facets = {
            "brand": {self.names.get(pk): n for pk, n in brands.items()},
            "colour": {self.names.get(pk): n for pk, n in colours.items()},
            "price": {span: bands.get(band, 0) for band, span in enumerate(RANGES)},
        }
        return rows, count, facets

    def ask(self, products, chosen, order):
        facets = [dict(grouped(narrowed(products, chosen, but=name), name)) for name in FACETS]
        count = sum(n for pk, n in facets[0].items() if pk in chosen.get("brand", [pk]))
        return self.rows(narrowed(products, chosen), order) if count else [], count, facets

    def rows(self, products, order):
        return list(selected(products, "price").order_by(*order).values(*SHOWN, "price")[:PAGE])


def narrowed(products, chosen, but=None):
    return products.filter(**{f"{name}__in": chosen[name] for name in chosen if name != but})


def selected(products, *names):
    aliases = products.query.annotations
    return products.annotate(**{name: F(name) for name in names if name in aliases})


def grouped(products, *names):
    return selected(products, *names).values_list(*names).annotate(count=Count("*"))


def tally(groups, chosen):
    """Return the count and the facets, given the number of products for each three values."""
    count, facets = 0, [Counter() for _ in FACETS]
    tests = [(n, set(chosen[name])) for n, name in enumerate(FACETS) if name in chosen]
    for *values, number in groups:
        failed = [n for n, allowed in tests if values[n] not in allowed]
        if not failed:
            count += number
        if len(failed) < 2:
            for n in failed or range(len(FACETS)):
                facets[n][values[n]] += number
    return count, facets


class Grouping(Statements):
    """One GROUP BY gives the count and all the facets, and a second statement the rows."""

    def ask(self, products, chosen, order):
        count, facets = tally(grouped(products, *FACETS), chosen)
        return self.rows(narrowed(products, chosen), order) if count else [], count, facets


class OnePass(Statements):
    """Reads the category once, in order, and leaves the rest to Python."""

    def ask(self, products, chosen, order):
        names = "brand", "colour", "price"
        found = selected(products, *names).order_by(*order).values_list("pk", *names)
        prices, groups = {}, Counter()
        for pk, brand, colour, price in found:
            values = brand, colour, None if price is None else bisect_right(EDGES, price)
            groups[values] += 1
            if len(prices) < PAGE and all(values[FACETS.index(f)] in chosen[f] for f in chosen):
                prices[pk] = price
        shown = {row["pk"]: row for row in Product.objects.filter(pk__in=prices).values(*SHOWN)}
        rows = [shown[pk] | {"price": price} for pk, price in prices.items()]
        return rows, *tally(((*values, n) for values, n in groups.items()), chosen)


class Summary(models.Model):
    product = models.OneToOneField(Product, models.DO_NOTHING, primary_key=True)
    brand = models.IntegerField(null=True)
    colour = models.IntegerField(null=True)
    price = models.DecimalField(null=True, max_digits=12, decimal_places=2)
    in_stock = models.BooleanField()
    title = models.TextField()
    slug = models.TextField()
    date_created = models.DateTimeField()

    class Meta:
        app_label = "oscar_shop"
        managed = False


class SummaryTable(Grouping):
    """The same values in a table of their own, which a shop would have to keep up to date."""

    def described(self):
        names, table = ("brand", "colour", "price", "in_stock"), Summary._meta.db_table
        rows = selected(super().described(), *names).annotate(product_id=F("pk"))
        rows = rows.values("product_id", *names, "title", "slug", "date_created")
        sql, params = rows.query.sql_with_params()
        with connection.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {table}")
            cursor.execute(f"CREATE TABLE {table} AS {sql}", params)
        columns = ["brand", "colour", "price", "date_created", f'title COLLATE "{HUMAN}"']
        tables.execute(
            f"ALTER TABLE {table} ADD PRIMARY KEY (product_id)",
            *(f"CREATE INDEX ON {table} ({column}, product_id)" for column in columns),
            f"VACUUM ANALYZE {table}",
        )
        return Summary.objects.alias(band=Band("price"))
