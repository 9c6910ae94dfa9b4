"""Analyzers, which turn stored text and query text alike into the words of an index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from hashlib import blake2b, sha256
from itertools import chain, compress, product, zip_longest
from typing import NamedTuple

from ..exceptions import QueryTooLarge
from .derived import JOINED, as_joined, derived_aliases, simplified, with_numbers_joined
from .folding import CUT, fold, respelled
from .snowball import Snowball, stemmer_version
from .words import compounds, count_cuts, cut, cut_offsets, is_unspaced, runs, split, word_pattern

Analyzer = Callable[[str], Iterable[str]]
Spellings = list[tuple[str, ...]]  # As for Wi-Fi: [("wifi",), ("wi", "fi")].

MAX_QUERY_LENGTH = 1000
MAX_QUERY_WORDS = 64
MAX_WORD_LENGTH = 100
MAX_MIXTURES = 16

# signature() analyses this text. Every supported Python has its characters in its Unicode tables.
# The second line has words that Snowball's releases stem differently, to detect a change in a
# stemmer that reports no version.
SAMPLE = (
    "The QUICK foxes weren't running to north-west Łódź, C++ 3.14 a@b.example #1 音乐 Москвы "
    "university added organization emergency lateral pasted evening geologist internal skis"
)


class Words(NamedTuple):
    """The words of a text, and their aliases.

    An alias is another spelling of the words from ``start`` to ``end``, as wifi is of wi fi.

    A word with parts, such as 16GB, is split in ``plain``, and its whole form is an alias.
    """

    plain: Sequence[str]
    aliases: Sequence[tuple[int, int, str]]  # Each one's start, end and word.
    # The words and aliases that are derived forms, once per occurrence.
    derived: Sequence[str] = ()
    cuts: int = 0  # How many more words ``plain`` has than were written.


def analyze(text: str) -> list[str]:
    """The words of a text in order, without case or accents.

    In scripts written without spaces, such as Chinese and Thai, each character is a word. So is
    each emoji.
    """
    folded = _folded(text)
    return _shortened(word_pattern(folded).findall(folded))


def _shortened(words: list[str]) -> list[str]:
    if max(map(len, words), default=0) > MAX_WORD_LENGTH:
        return [_shorten(word) for word in words]
    return words


def _shorten(word: str) -> str:
    """Keep the start, for prefix searches, and a digest, to tell long words apart."""
    if len(word) <= MAX_WORD_LENGTH:
        return word
    digest = blake2b(word.encode(), digest_size=8).hexdigest()
    return word[: MAX_WORD_LENGTH - len(digest)] + digest


class Stemming:
    """``analyze``, then the Snowball stemmer for a language such as "english" or "en"."""

    def __init__(self, language: str) -> None:
        self.stem, self.version = Snowball(language.lower()).stem, stemmer_version()

    def __call__(self, text: str) -> list[str]:
        return list(map(self.stem, analyze(text)))


stemming = cache(Stemming)


def signature(analyzer: Analyzer) -> str:
    """A digest of an analyzer's name, its ``version`` if it has one, and its words for a sample.

    Its bytecode and the version of the Unicode tables are left out. Both differ between Pythons
    that find the same words, and each Python would then refuse the index that the other built.
    """
    name = getattr(analyzer, "__qualname__", type(analyzer).__qualname__)
    facts = name, str(getattr(analyzer, "version", "")), list(analyzer(SAMPLE))
    return sha256(ascii(facts).encode()).hexdigest()[:8]


def read(text: str, analyzer: Analyzer) -> Words:
    """Return the words of a stored text. A custom analyzer gives no aliases."""
    if not (stem := stemmer_of(analyzer)):
        return Words(list(analyzer(text)), ())
    folded = _folded(text := cut(text))
    plain = word_pattern(folded).findall(folded)
    words = plain if len(folded) <= MAX_WORD_LENGTH else _shortened(plain)
    words = words if analyzer is analyze else list(map(stem, words))
    if text.isascii() and folded.replace(" ", "").isalpha():
        return Words(words, ())
    spans = {(start, end): derived for start, end, derived in compounds(folded)}
    other = respelled(text)
    more = list(derived_aliases(folded))
    if not (spans or other or more):
        return Words(words, ())
    parts = [words[start] for start, end in spans if end - start == 1]
    # Whether each alias is derived.
    found = {(a, b, "".join(plain[a:b])): derived for (a, b), derived in spans.items() if b > a + 1}
    if other and len(spelled := analyze(other)) == len(words):
        changed = [(at, at + 1) for at, word in enumerate(spelled) if word != _shorten(plain[at])]
        for a, b in changed + [span for span in spans if span[1] > span[0] + 1]:
            found.setdefault((a, b, "".join(spelled[a:b])), spans.get((a, b), False))
    found |= {(a, b, w): True for a, b, w in more if (a, b, w.removeprefix(JOINED)) not in found}
    aliases = [(start, end, stem(_shorten(word))) for start, end, word in found]
    parts += [word for _, _, word in compress(aliases, found.values())]
    return Words(words, aliases, parts, count_cuts(folded))


def word_groups(text: str, analyzer: Analyzer) -> list[Spellings]:
    """What a query asks for, in order. Words that must be side by side make one group.

    Those are the characters of a script without spaces, and the parts of a word that has
    punctuation inside. Each group comes in every spelling that may stand for it.
    """
    check_query_length(text)
    if analyzer is analyze and text.isascii() and text.isalnum():  # The usual case.
        return [[(_shorten(text.lower()),)]]
    groups = _word_groups(text, analyzer)
    # A run of characters without spaces is looked for in one go, so it counts as one word.
    check_query_words(sum(1 if is_unspaced(own[-1][0][:1]) else len(own[-1]) for own in groups))
    return groups


def _word_groups(text: str, analyzer: Analyzer) -> list[Spellings]:
    if not (stem := stemmer_of(analyzer)):
        return [[words] for words in _join_runs(analyzer(text), fold(text))]
    forms = (split(_folded(form)) for form in (text, respelled(text)) if form)
    return [
        list(dict.fromkeys(tuple(stem(_shorten(w)) for w in one) for one in _spellings(*alike)))
        for alike in zip(*forms, strict=False)
    ]


def _spellings(written: Spellings, other: Spellings | None = None) -> Spellings:
    """Combine a group's spellings as written with those that spell out letters, as ue for ü.

    Both lists have the words joined, and then apart. Apart, each word may take either form.
    """
    if not other:
        return written
    pairs = zip(written[1], other[1], strict=False)
    parts: list[Spellings] = [[(word,) for word in dict.fromkeys(pair)] for pair in pairs]
    return [written[0], other[0], *_mixtures(parts)]


def derived_groups(text: str, analyzer: Analyzer) -> list[Spellings]:
    """Return more spellings for each of ``word_groups()``, or an empty list if none has any."""
    if not (stem := stemmer_of(analyzer)) or (text.isalpha() and text[1:].islower()):
        return []
    text = cut(text)
    forms = [_derived_groups(_folded(form)) for form in (text, respelled(text)) if form]
    groups = [
        list(dict.fromkeys(tuple(stem(_shorten(w)) for w in one) for one in chain(*alike)))
        for alike in zip(*forms, strict=False)
    ]
    return groups if any(groups) else []


def _derived_groups(folded: str) -> Iterator[Spellings]:
    numbers, at = [alias for alias in derived_aliases(folded) if alias[1] > alias[0] + 1], 0
    for words, gaps in runs(folded):
        written, found = "".join(chain(*zip_longest(words, gaps, fillvalue=""))), []
        if CUT in written:
            found += _cut_spellings(written)
        if (simple := simplified(written)) != written:
            found += _cut_spellings(simple)
        # The whole phone number matches each of its groups.
        found += [(word[1:],) for start, end, word in numbers if start <= at <= end - len(words)]
        typed = next(split(written.replace(CUT, "")))[0] if gaps else (written,)
        yield found + [joined for own in (typed, *found) if (joined := as_joined(own)) != own]
        at += len(words)


def _cut_spellings(folded: str) -> Spellings:
    """For iPhone15: iphone 15 and i phone 15."""
    groups = list(split(folded.replace(CUT, "")))
    whole = [tuple(chain(*own)) for own in zip(*groups, strict=True)]
    at_digits = [tuple(part for word in own for part in cut(word).split(CUT)) for own in whole]
    return [*at_digits, tuple(word_pattern(folded).findall(folded))]


def derived_phrases(text: str, analyzer: Analyzer) -> Spellings:
    """Return more spellings for ``phrase_spellings()``."""
    if not stemmer_of(analyzer):
        return []
    found: Spellings = []
    folded = _folded(text := cut(text))
    for form in dict.fromkeys([folded, joined := with_numbers_joined(folded), simplified(joined)]):
        # Folding has lost the letters that may be spelled out.
        form = text if form == folded else form
        groups = _word_groups(form.replace(CUT, ""), analyzer)
        pairs = zip(groups, derived_groups(form, analyzer) or [[]] * len(groups), strict=False)
        if mixed := [_in_a_phrase(typed, derived) for typed, derived in pairs]:
            found += _mixtures(mixed)
    return list(dict.fromkeys(found))


def _in_a_phrase(typed: Spellings, derived: Spellings) -> Spellings:
    """Return one group's spellings for use inside a phrase.

    That leaves out a whole phone number, which spans several groups, and a word that its parts
    would find anyway.
    """
    size = len("".join(typed[-1]))
    firsts = [words[0].removeprefix(JOINED) for words in derived]
    derived = list(compress(derived, [not word.isdigit() or len(word) <= size for word in firsts]))
    typed = [words for words in typed if not (derived and any(map(cut_offsets, words)))]
    return list(dict.fromkeys(typed + derived))


def phrase_spellings(text: str, analyzer: Analyzer) -> Spellings:
    """Return the spellings of a whole query, taken as one phrase."""
    groups = word_groups(text, analyzer)
    check_query_words(sum(len(spellings[-1]) for spellings in groups))
    return _mixtures(groups) if groups else []


def _mixtures(groups: list[Spellings]) -> Spellings:
    """Return every combination of the groups' spellings.

    Past MAX_MIXTURES, the later groups all take their first spelling, then all their second, and so
    on.
    """
    free, count = 0, 1
    while free < len(groups) and (count := count * len(groups[free])) <= MAX_MIXTURES:
        free += 1
    rest = groups[free:]
    steps = range(max(map(len, rest), default=1))
    ends = [tuple(chain(*(own[min(step, len(own) - 1)] for own in rest))) for step in steps]
    return list(dict.fromkeys(tuple(chain(*each)) for each in product(*groups[:free], ends)))


def stemmer_of(analyzer: Analyzer) -> Callable[[str], str] | None:
    """Return the function that a built-in analyzer applies to each word. A custom one has none."""
    return str if analyzer is analyze else analyzer.stem if type(analyzer) is Stemming else None


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else fold(text)


def _join_runs(words: Iterable[str], folded: str) -> list[tuple[str, ...]]:
    """Group the unspaced words that touch in the text. An analyzer gives no offsets."""
    groups: list[tuple[str, ...]] = []
    end, in_run = 0, False
    for word in filter(None, words):
        start = folded.find(word, end) if is_unspaced(word[0]) else -1
        if in_run and start == end:
            groups[-1] += (word,)
        else:
            groups.append((word,))
        in_run = start >= 0
        if in_run:
            end = start + len(word)
    return groups


def check_query_length(text: str) -> None:
    if len(text) > MAX_QUERY_LENGTH:
        raise QueryTooLarge(
            f"The query has {len(text)} characters, and the limit is {MAX_QUERY_LENGTH}."
        )


def check_query_words(count: int) -> None:
    if count > MAX_QUERY_WORDS:
        raise QueryTooLarge(f"The query has {count} words, and the limit is {MAX_QUERY_WORDS}.")
