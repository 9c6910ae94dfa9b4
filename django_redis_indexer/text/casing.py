"""Case-insensitive lookups over a case-sensitive sorted set."""

from functools import cache

from ..storage.encoding import encode_text

_LAST_CASED = 0x1F000


@cache
def unfoldings() -> dict[str, list[tuple[str, str]]]:
    """Return (character, casefolded) pairs, grouped by the first casefolded character."""
    found: dict[str, list[tuple[str, str]]] = {}
    for character in map(chr, range(_LAST_CASED)):
        if (folded := character.casefold()) != character:
            found.setdefault(folded[0], []).append((character, folded))
    return found


def spellings(folded: str, whole: bool) -> list[list[tuple[str, int]]]:
    """For each position, the characters that may stand there and how many positions each fills.

    Lua tries only the spellings that the sorted set has. That saves a second set of case-folded
    values, and keeps the matches in the order of their stored spelling.
    """
    steps = []
    for position, letter in enumerate(folded):
        rest = folded[position:]
        options = [(letter, 1)] + [
            (character, len(folding))
            for character, folding in unfoldings().get(letter, ())
            if rest.startswith(folding) or (not whole and folding.startswith(rest))
        ]
        steps.append(sorted((encode_text(character), size) for character, size in options))
    return steps
