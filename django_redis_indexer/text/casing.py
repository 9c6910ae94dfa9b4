"""Case-insensitive lookups over a case-sensitive sorted set."""

from functools import cache

from ..storage.encoding import encode_text

_LAST_CASED = 0x1F000


@cache
def unfoldings() -> dict[str, list[tuple[str, str]]]:
    """Return each character that casefold() changes and its folding, by the folding's start."""
    found: dict[str, list[tuple[str, str]]] = {}
    for character in map(chr, range(_LAST_CASED)):
        if (folded := character.casefold()) != character:
            found.setdefault(folded[0], []).append((character, folded))
    return found


def spellings(folded: str, whole: bool) -> list[list[tuple[str, int]]]:
    """For each position, the characters that may stand there and how many positions each fills.

    Lua follows those that the sorted set has, which saves a second set of folded values and
    leaves the matches in the order of their own spelling.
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
