"""The links that change a list of places: facets, the histogram, orders and chosen filters."""

from typing import NamedTuple

from example_project.datasets import country_name

UNFOLDED = 6


class Choice(NamedTuple):
    label: str
    url: str
    chosen: bool = False
    count: int = 0
    count_url: str = ""  # The list of just the places that are counted.


def controls(form, counts):
    countries = toggles(form, "country", counts["country"], country_name)
    unfolded = max(UNFOLDED, len(form.asked["country"] or ()))
    return {
        "continents": sorted(toggles(form, "continent", counts["continent"])),
        "countries": countries[:unfolded],
        "more_countries": sorted(countries[unfolded:]),
        "bars": list(bars(form, counts["population"])),
        "tallest": max(counts["population"].values()),
        "orders": list(orders(form)),
        "chips": list(chips(form)),
    }


def toggled(form, field, value):
    return form.link(**{field: sorted({*(form.asked[field] or ())} ^ {value})})


def toggles(form, field, counts, label=str):
    """The chosen values come first, even those that the other filters leave no rows."""
    chosen = form.asked[field] or ()
    return [
        Choice(
            label(value),
            toggled(form, field, value),
            chosen=value in chosen,
            count=counts.get(value, 0),
            count_url=form.link(**{field: value}),
        )
        for value in dict.fromkeys([*chosen, *counts])
    ]


def bars(form, counts):
    """A facet's range lacks its high end, and the form's has it."""
    least, most = form.asked["min"], form.asked["max"]
    for (low, high), count in counts.items():
        top = high and high - 1
        apart = (top and least and top < least) or (low and most is not None and low > most)
        url = form.link(min=low, max=top)
        label = f"{low or 0:,} to {top:,}" if top else f"{low:,} or more"
        yield low, Choice(label, url, (least, most) != (None, None) and not apart, count)


def orders(form):
    own = "Nearest" if form.asked["near"] else "Best match" if form.asked["q"] else None
    labels = ({"": own} if own else {}) | dict(form.fields["sort"].choices)
    chosen = form.asked["sort"] or next(iter(labels))
    for value, label in labels.items():
        yield Choice(label, form.link(sort=value), value == chosen)


def chips(form):
    """Each filter in force, with the link that removes it."""
    asked = form.asked
    if asked["q"]:
        yield Choice(f"“{asked['q']}”", form.link(q=None))
    if asked["near"]:
        yield Choice(f"Near {asked['near'].name}", form.link(near=None, km=None))
    for field, label in ("continent", str), ("country", country_name):
        for value in asked[field] or ():
            yield Choice(label(value), toggled(form, field, value))
    for field, words in ("min", "At least"), ("max", "At most"):
        if asked[field] is not None:
            yield Choice(f"{words} {asked[field]:,}", form.link(**{field: None}))
