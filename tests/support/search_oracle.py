"""The manual's rules for a search, by brute force."""

import re
from functools import cache
from itertools import compress, pairwise
from math import log


@cache
def distance(a, b):
    """Letters added, dropped or replaced, and neighbours swapped."""
    if not a or not b:
        return len(a + b)
    if a[0] == b[0]:
        return distance(a[1:], b[1:])
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[1:] and a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return 1 + min(distance(*rest) for rest in rests)


def has(text, typed, fuzzy, unfinished):
    """For a typed word of four letters or more."""
    words, size = text.split(), len(typed)
    if typed in words or (unfinished and any(word.startswith(typed) for word in words)):
        return True
    if not fuzzy:
        return False
    starts = [word[:cut] for word in words for cut in range(size - 2, size + 3)]
    return (
        any(distance(typed, word) <= 1 + (max(size, len(word)) >= 8) for word in words)
        or (size > 4 and typed in map(str.__add__, words, words[1:]))
        or (size > 4 and unfinished and any(distance(typed, s) <= 1 + (size >= 8) for s in starts))
    )


def matches(texts, typed, fuzzy=False, prefix=False, match="all"):
    """For one or two typed words."""
    whole = "".join(typed)
    if fuzzy and typed[1:]:
        words = " ".join(texts).split()
        if any(word.startswith(whole) if prefix else word == whole for word in words):
            return True
    return (all if match == "all" else any)(
        any(has(text, word, fuzzy, prefix and at == len(typed)) for text in texts)
        for at, word in enumerate(typed, 1)
    )


def idf(word, texts):
    having = sum(f" {word} " in f" {text} " for text in texts)
    odds = (len(texts) - having + 0.5) / (having + 0.5)
    return max(log(odds), 0.001 * log(1 + odds))


def arrangement(text, typed, texts, match):
    """What a text's BM25 is multiplied by, for plain words."""
    idfs = [cached_idf(word, tuple(texts)) for word in typed]
    weights = list(map(min, idfs, idfs[1:]))
    pairs = [f" {a} {b} " in f" {text} " for a, b in pairwise(typed)]
    together = sum(compress(weights, pairs)) / sum(idfs if match == "most" else weights or [1])
    words = text.split()
    return (1 + together) * (2 if words == typed else 1.5 if words[: len(typed)] == typed else 1)


cached_idf = cache(idf)


def parts_of(word):
    """For an ASCII word with no punctuation and no run of capitals."""
    return [part.lower() for part in re.findall(r"\d+|[A-Z]?[a-z]+", word)]


def has_written(text, word):
    return word.lower() in text.lower().split()


def has_derived(text, word):
    """Whether a text has a word in any form. Its numbers must be too short for a phone's."""
    if word == "and" and "&" in text.split()[1:-1]:
        return True
    if word.startswith("l'"):
        return has_written(text, word) or has_derived(text, word[2:])
    # Each part, with the number of the written word that it is in.
    parts = [(p, n) for n, own in enumerate(text.split()) for p in parts_of(own)]
    at_digits = re.findall(r"\d+|\D+", word.lower())

    def follow(pieces, at):
        if not pieces:
            return True
        for end in range(at + 1, len(parts) + 1):
            joined = "".join(part for part, _ in parts[at:end])
            alike = joined.lstrip("0") == pieces[0].lstrip("0")
            if alike and parts[at][1] == parts[end - 1][1] and follow(pieces[1:], end):
                return True
        return False

    ways = at_digits, parts_of(word)
    return any(follow(pieces, at) for pieces in ways for at in range(len(parts)))


def holds(query, text, has):
    """A query is a word, or a tuple of "AND", "OR" or "NOT" and its operands."""
    if isinstance(query, str):
        return has(text, query)
    operator, *operands = query
    if operator == "NOT":
        return not holds(operands[0], text, has_derived)
    return (all if operator == "AND" else any)(holds(each, text, has) for each in operands)


def as_typed(query):
    if isinstance(query, str):
        return query
    operator, *operands = query
    if operator == "NOT":
        return f"(-({as_typed(operands[0])}))"
    return f"({(' ' if operator == 'AND' else ' OR ').join(map(as_typed, operands))})"
