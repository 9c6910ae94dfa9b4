"""The manual's rules for a search of plain words, by brute force."""

from functools import cache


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
