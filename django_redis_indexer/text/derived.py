"""Derived forms: other ways to write numbers and small words, such as 427 for 0427.

These functions take folded text. A derived form scores less than the text as it was typed.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from .folding import CUT
from .words import word_pattern

PHONE_DIGITS = range(7, 25)  # With fewer, 100 200 is two numbers. With more, it is a table.
MAX_GROUPS = 7
# A phone number's groups are indexed as one word, with JOINED in front. Only a query of at least
# LEAST_JOINED digits looks for such words, so an unfinished 12 does not find 1 212 555 0132.
JOINED, LEAST_JOINED = "+", 4

_GAP = r"[^\w.,:&]{1,3}"
# Full stops separate the groups of a number only if it begins as no decimal or address does.
_GROUPS = re.compile(
    rf"\d(?<!\d\d)(?<!\d[.,:]\d)"
    rf"(?:(?:(?<=\+\d)|(?<=0)(?=\d))\d*+(?:(?:\.|{_GAP})\d++)+|\d*+(?:{_GAP}\d++(?![.,:]\d))+)"
)
_DIGITS = re.compile(r"\d+")
# Leading zeros. The zeros in 1.05 and 1,000 do not count, but the month's in 5.03.2024 does.
_ZEROS = re.compile(r"0(?<!\d0)(?:(?<!\d[.,]0)0*(?=\d)|(?<=\.0)(?=\d\.\d))")
_AMPERSAND = re.compile(r"&(?<!&&)(?!&)")
# The words that French, Italian and Catalan elide before a vowel, and the v of v1.2.
_OPTIONAL = re.compile(
    r"\b(?:[cdjlmnst]|\w*qu|un|(?:a|da|de|ne|su|co|que)ll|quest)'(?=[aeiouyh])"
    rf"|\bv{CUT}(?=\d+\.\d)"
)
_CLUE = re.compile("[0-9&]")
_CLOSER_CLUE = re.compile(r"[0-9&](?:(?<=&)|(?<=\b0)|(?<=_0)|\W{1,3}\d)")


def derived_aliases(folded: str) -> Iterator[tuple[int, int, str]]:
    """Yield aliases: 427 for 0427, a phone number as one word, and "and" for &.

    The alias of & has no width: its start equals its end.
    """
    if not (_CLUE.search(folded) and _CLOSER_CLUE.search(folded)):  # A quick way to rule them out.
        return
    found: list[Any] = list(word_pattern(folded).finditer(folded))
    starts = [word.start() for word in found]
    numbers = {word.start(): at for at, word in enumerate(found) if word[0].isdecimal()}
    for sign in _AMPERSAND.finditer(folded):
        if 0 < (at := bisect_left(starts, sign.start())) < len(found):
            yield at, at, "and"
    for zeros in _ZEROS.finditer(folded):
        if (at := numbers.get(zeros.start(), -1)) >= 0:
            yield at, at + 1, found[at][0][len(zeros[0]) :]
    for run in _GROUPS.finditer(folded):
        offsets = (digits.start() for digits in _DIGITS.finditer(folded, *run.span()))
        groups = [(numbers[at], found[numbers[at]][0]) for at in offsets if at in numbers]
        is_table = sum(len(digits) for _, digits in groups) >= PHONE_DIGITS.stop
        # A country code may come first, and a house number or a year may stand beside it.
        for first, (start, number) in enumerate(groups):
            if is_table and not (number[0] == "0" and number[1:]):
                continue
            for at, digits in groups[first + 1 : first + MAX_GROUPS]:
                number += digits
                if len(number) in PHONE_DIGITS and len(number) > 2 * (at - start):
                    for form in dict.fromkeys([number, _ZEROS.sub("", number)]):
                        yield start, at + 1, JOINED + form


def simplified(folded: str) -> str:
    """Return a query's text without leading zeros or elided words, and with & spelled out."""
    return _AMPERSAND.sub(" and ", _ZEROS.sub("", _OPTIONAL.sub("", folded)))


def with_numbers_joined(folded: str) -> str:
    def joined(run: re.Match[str]) -> str:
        number = "".join(_DIGITS.findall(run[0]))
        return number if len(number) in PHONE_DIGITS else run[0]

    return _GROUPS.sub(joined, folded)


def as_joined(words: tuple[str, ...]) -> tuple[str, ...]:
    """Return the words with JOINED before each long number, as grouped digits are indexed."""
    return tuple(JOINED * (word.isdigit() and len(word) >= LEAST_JOINED) + word for word in words)


def may_be_unfinished(words: tuple[str, ...], typed: tuple[str, ...]) -> bool:
    """Tell whether a derived spelling may be a prefix. Typing 04 must not find 45."""
    last = words[-1].removeprefix(JOINED)
    return not (last.isdigit() and "".join(typed).endswith("0" + last))
