"""The queries of a list page: several filters, counts and facets, which no one index answers.

The arguments of a call come from one place, so its filters have at least that place in common.
"""

import re

from .data import words
from .workload import Query, same_distances, same_rows, same_values

FACETS = ("continent", "country", "timezone")
PAGE = 20


def continent(place, rng):
    return place.continent


def country(place, rng):
    return place.country


def size(place, rng):
    """Half to four times the population, from an even number to an odd one.

    A writer can then flip the last bit of any population and leave every answer as it was.
    """
    return place.population // 2 & ~1, place.population * 4 | 1


def band(place, rng):
    return place.latitude - 8, place.latitude + 8


def zone_word(place, rng):
    return rng.choice([word for word in words(place.timezone) if re.fullmatch("[a-z_]+", word)])


def of_a_place(*arguments):
    def draw(data, rng):
        place = rng.choice(data.listed_places)
        return tuple(argument(place, rng) for argument in arguments)

    return draw


def point_and_other_country(data, rng):
    while True:
        here, there = rng.sample(data.listed_places, 2)
        if here.country != there.country:
            return here.latitude, here.longitude, there.country


def as_near(args, first, second):
    return same_distances(args[:2], first, second)


def same_page(args, first, second):
    return same_rows(args, first[0], second[0]) and first[1:] == second[1:]


WHOLE_PAGE = Query("whole_page", "A whole page", of_a_place(continent, size), same_page)
LISTINGS = [
    Query("count_sets", "Count of two sets", of_a_place(continent, country), same_values),
    Query(
        "count_set_range", "Count of a set and a range", of_a_place(continent, size), same_values
    ),
    Query("count_ranges", "Count of two ranges", of_a_place(size, band), same_values),
    Query("count_not", "Count with NOT", of_a_place(continent, country), same_values),
    Query("count_or", "Count with OR", of_a_place(country, size), same_values),
    Query(
        "count_word_set", "Count of a word and a set", of_a_place(zone_word, country), same_values
    ),
    Query("facets_set", "Facets of a set", of_a_place(continent), same_values),
    Query("facets_word", "Facets of a word", of_a_place(zone_word), same_values),
    Query("sum_set", "Sum of a set", of_a_place(country), same_values),
    Query("page_three", "Page of three filters", of_a_place(continent, size, band)),
    Query("page_fifty", "Page 50 of two filters, by name", of_a_place(continent, size)),
    Query("nearest_abroad", "Nearest ten in another country", point_and_other_country, as_near),
    WHOLE_PAGE,
]
