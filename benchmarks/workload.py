"""The queries: how their arguments are drawn from the data, and when two answers agree.

A side answers a query with its method of the same name.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from .data import LONGEST_PREFIX, indexed_words, metres, words

GROUPS = ["core", "text", "awkward"]
RADIUS_KM = 25


def key(data, rng):
    return (rng.choice(data.places).id,)


def nothing(data, rng):
    return ()


def name_prefix(data, rng):
    return (rng.choice(data.places).name[: rng.randint(2, 4)],)


def population(data, rng):
    return (rng.choice(data.places).population,)


def population_range(data, rng):
    return tuple(sorted(place.population for place in rng.sample(data.places, 2)))


def country(data, rng):
    return (rng.choice(data.places).country,)


def country_and_range(data, rng):
    return country(data, rng) + population_range(data, rng)


def deep_offset(data, rng):
    return (rng.randrange(len(data.places) // 4, len(data.places) * 3 // 4),)


def offset_in_ties(data, rng):
    return (rng.randrange(data.unpopulated),)


def point(data, rng):
    place = rng.choice(data.places)
    return place.latitude + rng.uniform(-0.02, 0.02), place.longitude


def address(data, rng):
    network = rng.choice(data.networks)
    return (rng.randint(network.start, network.end),)


def name_word(data, rng, suitable):
    """A word of plain letters, which every side reads alike, and a place that has it."""
    while True:
        place = rng.choice(data.places)
        word = rng.choice(words(place.name) or [""])
        if re.fullmatch("[a-z]+", word) and suitable(word):
            return word, place


def typed_letters(data, rng):
    word, _ = name_word(data, rng, bool)
    return (word[: rng.randint(1, LONGEST_PREFIX)],)


def rare_word_and_range(data, rng):
    word, _ = name_word(data, rng, lambda word: data.name_words[word] <= 5)
    return word, rng.randrange(100), rng.randrange(10**6, 10**8)


def common_word_and_point(data, rng):
    word, place = name_word(data, rng, lambda word: data.name_words[word] > len(data.places) / 200)
    return word, place.latitude, place.longitude


def fragment(data, rng):
    # Without i and s, since the sides differ on whether they match ı and ß.
    while not (found := re.findall("[a-hj-rt-z]{4}", rng.choice(data.places).name)):
        pass
    return (rng.choice(found),)


def ending(data, rng):
    while not (found := re.findall("[a-z]{4}$", rng.choice(data.places).name)):
        pass
    return (found[0],)


def definition_words(count):
    """Words of one definition, drawn as often as they occur but for the shortest."""

    def draw(data, rng):
        while True:
            text = rng.choice(data.definitions).text
            found = sorted({word for word in words(text) if re.fullmatch("[a-z]{4,}", word)})
            if len(found) >= count:
                return tuple(rng.sample(found, count))

    return draw


def sentence(data, rng):
    """The first 15 words of a definition."""
    while len(found := [w for w in words(rng.choice(data.definitions).text) if w.isalnum()]) < 15:
        pass
    return tuple(found[:15])


def commonest_word(data, rng):
    return (rng.choice(data.commonest_words),)


def same_values(args, first, second):
    return first == second


def same_rows(args, first, second):
    return [row.id for row in first] == [row.id for row in second]


def same_distances(args, first, second):
    """Some places share a position, and Redis's geo sets move each by up to a third of a metre."""
    return len(first) == len(second) and all(
        abs(metres(one, *args) - metres(other, *args)) < 1
        for one, other in zip(first, second, strict=True)
    )


def as_many_matches(args, first, second):
    """Each side has its own ranking formula."""
    matching = all(set(args) <= set(indexed_words(row.text)) for row in [*first, *second])
    return matching and len({row.id for row in first}) == len({row.id for row in second})


def as_many_and_same_count(args, first, second):
    return first[1] == second[1] and as_many_matches(args, first[0], second[0])


class Query(NamedTuple):
    name: str
    title: str
    draw: Callable
    agree: Callable = same_rows
    table: str = "places"
    group: str = "core"


SEARCH = {"agree": as_many_matches, "table": "definitions"}
QUERIES = [
    Query("get", "Get by key", key),
    Query("prefix", "Prefix, 10 by name", name_prefix),
    Query("range_top", "Range, top 20", population_range),
    Query("country_top", "One country, top 20", country),
    Query("deep_page", "20 at a deep offset", deep_offset),
    Query("count_range", "Count of a range", population_range, same_values),
    Query("count_both", "Count of country and range", country_and_range, same_values),
    Query("autocomplete", "1 to 4 letters, top 10", typed_letters),
    Query("facets", "Facets of all rows", nothing, same_values),
    Query("facets_range", "Facets of a range", population_range, same_values),
    Query("nearest", "Nearest 10", point, same_distances),
    Query("nearby", f"Nearest 20 within {RADIUS_KM} km", point, same_distances),
    Query("ip", "IP lookup", address, table="networks"),
    Query("search_one", "Search, one word", definition_words(1), **SEARCH),
    Query("search_two", "Search, two words", definition_words(2), **SEARCH),
    Query("search_common", "Search, a commonest word", commonest_word, **SEARCH, group="text"),
    Query("icontains", "icontains, top 10", fragment, group="text"),
    Query("endswith", "endswith, top 10", ending, group="text"),
    Query("rare_word", "Rare word and wide range", rare_word_and_range, group="awkward"),
    Query("word_circle", "Common word and small circle", common_word_and_point, group="awkward"),
    Query("negation", "Range without one country", country_and_range, group="awkward"),
    Query("two_keys", "Two sort keys", population, group="awkward"),
    Query("ties", "A page among ties", offset_in_ties, group="awkward"),
    Query("unstored_top", "Range, top 20, default store", population_range, group="awkward"),
    Query("tenant_top", "A tenant's manager, top 20", country, group="awkward"),
]
