"""Made-up products, one for each place, with the kinds of column that the places lack.

They have a to-many field, a field of thousands of values, decimals, NULLs, and texts that differ
only after a long prefix. Brands and tags are skewed, as real ones are.
"""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import accumulate
from typing import NamedTuple

SITE = "https://www.example.com/catalogue/products/by-region/"
BRANDS = 5000
TAGS = 300
OPENED = datetime(2015, 1, 1, tzinfo=UTC)


class ProductRow(NamedTuple):
    id: int
    name: str
    url: str
    continent: str
    country: str
    brand: str | None
    active: bool
    sold: int
    price: Decimal | None
    added: datetime | None
    tags: list


def zipf(count, rng):
    """Return a function that draws `k` numbers from 1 to `count`, n a nth as often as 1."""
    numbers = range(1, count + 1)
    weights = list(accumulate(1 / number for number in numbers))
    return lambda k: rng.choices(numbers, cum_weights=weights, k=k)


def products(places):
    rng = random.Random(0)
    brands, tags = zipf(BRANDS, rng), zipf(TAGS, rng)

    def or_null(value, share):
        return None if rng.random() < share else value

    return [
        ProductRow(
            id=place.id,
            name=place.name,
            url=f"{SITE}{place.timezone}/{place.name}/{place.id}".lower(),
            continent=place.continent,
            country=place.country,
            brand=or_null(f"brand-{brands(1)[0]}", 0.1),
            active=rng.random() < 0.8,
            sold=place.population,
            price=or_null(Decimal(round(rng.lognormvariate(8, 1.5))).scaleb(-2), 0.05),
            added=or_null(OPENED + timedelta(days=rng.uniform(0, 3650)), 0.2),
            tags=sorted(set(tags(rng.randint(0, 5)))),
        )
        for place in places
    ]
