"""A text's words as one cell, such as ``"2 old town "``: their number, then each and a space.

Looking for `` old `` finds a word, `` old town `` a phrase and `` ol`` a prefix. After the words
come the aliases, each after ALIAS and the span that it stands for. Last come the derived words
again, each after DERIVED. The leading number may be followed by the text's forms with accents, @ or
# (FORM), and by the words that the text has only with accents (ACCENTED).
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from ...engine.structures import Cell, Cells, Posting, Postings, Values
from ...schema.binding import Schema
from ...schema.paths import Column
from ...storage.encoding import PAST, encode_text
from ...text.analysis import Analyzer, Words, analyze, read, stemmer_of
from ...text.folding import respelled
from ...text.forms import marked_forms
from ...text.markup import visible_text
from . import positions

GAP = PAST  # Stands between the texts of related rows, so that no phrase spans two.
ALIAS, DERIVED, FORM, ACCENTED = PAST + "@", PAST + "~", PAST + "=", PAST + "!"
# Ends a cell's name, and so is in the fingerprint. Raise it when texts get other words or aliases.
RULES = "/3"
_MARKS = GAP, ALIAS, DERIVED
_SPACE = "\x02\x05\x03"  # An escape that encode_text() leaves free.
# A posting has 12 bits for a count and 20 for a length. BM25 can hardly tell more from these.
LENGTH_BITS, MAX_COUNT, MAX_LENGTH = 20, 2**12 - 1, 2**20 - 1
# Then come 32 bits. The lowest PLACES bits are the word's positions, modulo PLACES. The top four
# are these flags.
PLACES = 28
WHOLE = 1 << 28  # The word is the whole text.
BEGINS = 1 << 29  # The word is the first of the text.
ROUGH = 1 << 30  # The positions are only possibilities, since the text is long or has aliases.
ONLY_ACCENTED = 1 << 31
_SHORT_PLACES = [1 | BEGINS, *(1 << place for place in range(1, PLACES - 1))]


def encode_words(words: Iterable[str]) -> list[str]:
    # A query may hold a lone surrogate, which cannot be sent and is in no stored text.
    sendable = (word.encode(errors="backslashreplace").decode() for word in words if word)
    return [encode_text(word).replace(" ", _SPACE) for word in sendable]


def words_in(cell: str) -> list[str]:
    """Return the words and their aliases."""
    words = cell.split(" ")[1:-1]
    return [word for word in words if word[:2] not in _MARKS] if GAP in cell else words


def written_counts(cell: str) -> Counter[str]:
    """Count each word's occurrences, except derived ones. A word that is only derived counts 0."""
    counts = Counter(words_in(cell))
    if DERIVED in cell:
        counts.subtract(cell[:-1].split(" " + DERIVED)[1:])
    return counts


def text_of(cell: str) -> Words:
    plain, *marked = cell[:-1].partition(" " + DERIVED)[0].split(" " + ALIAS)
    aliases = [
        (int(a), int(b), w) for a, b, w in (m.replace(",", " ", 1).split(" ") for m in marked)
    ]
    return Words(plain.split(" ")[1:], aliases)


def texts_in(cell: str) -> list[str]:
    """Return the cell that each related row's text would have by itself."""
    if f" {GAP} " not in cell:
        return [cell]
    words, aliases, *_ = text_of(cell)
    gaps = [-1, *(at for at, word in enumerate(words) if word == GAP), len(words)]
    marked: list[list[str]] = [[] for _ in gaps]
    for start, end, alias in aliases:
        first = gaps[(text := bisect_left(gaps, start) - 1)] + 1
        marked[text].append(f"{ALIAS}{start - first},{end - first} {alias}")
    return [
        " ".join([str(end - gap - 1), *words[gap + 1 : end], *own, ""])
        for gap, end, own in zip(gaps, gaps[1:], marked, strict=False)
    ]


def length_of(cell: str) -> int:
    return int(cell[: cell.index(" ")].partition(PAST)[0])


def header_words(cell: str, mark: str) -> list[str]:
    """Return the words that follow the cell's number with FORM or with ACCENTED."""
    parts = cell[: cell.index(" ")].split(PAST)[1:]
    return [part[1:] for part in parts if part[0] == mark[1]]


def places_by_word(cell: str) -> dict[str, int]:
    """Return the last 32 bits of each word's posting."""
    if PAST not in cell and len(plain := cell.split(" ")[1:-1]) < PLACES:  # The usual case.
        if len(found := dict(zip(plain, _SHORT_PLACES, strict=False))) < len(plain):
            for word, place in zip(plain, _SHORT_PLACES, strict=False):
                found[word] |= place
        return found if len(plain) != 1 else {plain[0]: 1 | BEGINS | WHOLE}
    words, aliases, *_ = text_of(cell)
    starts = {0, *(at + 1 for at, word in enumerate(words) if word == GAP)}
    ends = {len(words), *(start - 1 for start in starts)}
    rough = ROUGH * (len(words) >= PLACES or len(starts) > 1)
    found = dict.fromkeys(words, rough)
    for at, word in enumerate(words):
        found[word] |= 1 << at % PLACES
    for at in starts:
        if at < len(words):
            found[words[at]] |= BEGINS | WHOLE * (at + 1 in ends)
    for start, end, word in aliases:
        own = 1 << start % PLACES | 1 << (end - 1) % PLACES | BEGINS * (start in starts)
        own |= WHOLE * (start in starts and end in ends)
        found[word] = found.get(word, rough) | own | ROUGH * (end != start + 1)
    for word in header_words(cell, ACCENTED):
        found[word] |= ONLY_ACCENTED
    return found


def word_cell(
    schema: Schema, name: str, column: Column, analyzer: Analyzer, html: bool = False
) -> Cell:
    def compute(values: Values) -> str:
        texts = values[column.path] if column.group else [values[column.path]]
        words: list[str] = []
        marked: list[str] = []
        derived: list[str] = []
        accented, tagged, length = list[str](), list[str](), 0
        for text in texts:
            if text:
                own = read(text := visible_text(text) if html else text, analyzer)
                for start, end, word in own.aliases:
                    marked.append(f"{ALIAS}{len(words) + start},{len(words) + end} {word}")
                for word in own.derived:
                    derived.append(DERIVED + word)
                words += own.plain
                length += len(own.plain) - own.cuts
                if is_ours and (not text.isascii() or "@" in text or "#" in text):
                    more = marked_forms(text)
                    accented += more[0]
                    tagged += more[1]
            words.append(GAP)
        head = str(length) + (notes(words, marked, accented, tagged) if accented or tagged else "")
        return " ".join([head, *words[:-1], *marked, *derived, ""])

    def notes(words: list[str], marked: list[str], accented: list[str], tagged: list[str]) -> str:
        folded, every = Counter(analyzer(" ".join(accented))), Counter(words)
        found = [ACCENTED + word for word, count in folded.items() if count == every[word]]
        spelled = dict.fromkeys(analyzer(respelled(" ".join(accented)) or ""))  # As mueller.
        aliases = {alias.partition(" ")[2] for alias in marked} - {*every, *folded}
        found += [ACCENTED + word for word in spelled if word in aliases]
        forms = dict.fromkeys(accented + tagged) if analyzer is analyze else ()
        return "".join([*found, *(FORM + form for form in forms)])

    is_ours = stemmer_of(analyzer) is not None
    return schema.cell(name + RULES, compute, group=column.group, split=texts_in, in_sql=False)


def word_postings(schema: Schema, cell: Cell) -> Postings:
    """Add a cell's postings.

    Each has the word's count, the text's length and the word's positions.
    """

    def postings(cells: Cells) -> list[Posting]:
        text = cells[cell.position]
        places, length = places_by_word(text), length_of(text)
        if PAST not in text and len(places) == length < MAX_LENGTH:
            once = (1 << LENGTH_BITS | length) << 32
            return [(word, b"", (once | own).to_bytes(8)) for word, own in places.items()]
        length, counts = min(length, MAX_LENGTH), written_counts(text).items()
        sizes = [(word, min(n, MAX_COUNT) << LENGTH_BITS | length) for word, n in counts]
        return [(word, b"", (size << 32 | places[word]).to_bytes(8)) for word, size in sizes]

    def blocks(cells: Cells) -> list[str]:
        text = cells[cell.position]
        return positions.blocks(cells[0], text_of(text)) if len(text) > positions.LONG else []

    schema.sorted_set(positions.name_for(cell), blocks, cell)
    name = cell.name.removesuffix(RULES)
    return schema.add_postings(name, postings, cell, after=8, counted="vocabulary")
