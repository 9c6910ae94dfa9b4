"""Analyzers, which turn stored text and query text alike into the words of an index."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from hashlib import blake2b, sha256
from itertools import chain, product
from typing import NamedTuple

from ..exceptions import QueryTooLarge
from .folding import fold, respelled
from .snowball import Snowball, stemmer_version
from .words import ASCII_WORD, WORD, is_unspaced, joins, split

Analyzer = Callable[[str], Iterable[str]]
Spellings = list[tuple[str, ...]]  # As for Wi-Fi: [("wifi",), ("wi", "fi")].

MAX_QUERY_LENGTH = 1000
MAX_QUERY_WORDS = 64
MAX_WORD_LENGTH = 100
MAX_MIXTURES = 16

# Every supported Python has these characters in its Unicode tables. The second line is for
# stemmers that no version tells of: it has the kind of words that Snowball's releases differ on.
SAMPLE = (
    "The QUICK foxes weren't running to north-west Łódź, C++ 3.14 a@b.example #1 音乐 Москвы "
    "university added organization emergency lateral pasted evening geologist internal skis"
)


class Words(NamedTuple):
    """An alias is another spelling of the words from ``start`` to ``end``, as wifi is of wi fi."""

    plain: Sequence[str]
    aliases: Sequence[tuple[int, int, str]]  # Each one's start, end and word.


def analyze(text: str) -> list[str]:
    """The words of a text in order, without case or accents.

    In scripts written without spaces, such as Chinese and Thai, each character is a word. So is
    each emoji.
    """
    return _words_of(_folded(text))


def _words_of(folded: str) -> list[str]:
    words = (ASCII_WORD if folded.isascii() else WORD).findall(folded)
    if len(folded) > MAX_WORD_LENGTH and max(map(len, words), default=0) > MAX_WORD_LENGTH:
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
    """The words of a stored text. An analyzer that is not one of ours gives no aliases."""
    if not (stem := stemmer_of(analyzer)):
        return Words(list(analyzer(text)), ())
    plain = _words_of(folded := _folded(text))
    words = plain if analyzer is analyze else list(map(stem, plain))
    if text.isascii() and folded.replace(" ", "").isalnum():
        return Words(words, ())
    compounds = list(joins(folded))
    found = {(*span, "".join(plain[slice(*span)])): None for span in compounds}
    other = respelled(text)
    if other and len(spelled := analyze(other)) == len(words):
        spans = [(at, at + 1) for at, word in enumerate(plain) if word != spelled[at]]
        found |= {(*span, "".join(spelled[slice(*span)])): None for span in spans + compounds}
    return Words(words, [(start, end, stem(_shorten(word))) for start, end, word in found])


def word_groups(text: str, analyzer: Analyzer) -> list[Spellings]:
    """What a query asks for, in order. Words that must be side by side make one group.

    Those are the characters of a script without spaces, and the parts of a word that has
    punctuation inside. Each group comes in every spelling that may stand for it.
    """
    check_query_length(text)
    if analyzer is analyze and text.isascii() and text.isalnum():  # The usual case.
        return [[(_shorten(text.lower()),)]]
    if not (stem := stemmer_of(analyzer)):
        groups = [[words] for words in _join_runs(analyzer(text), fold(text))]
    else:
        forms = (split(_folded(form)) for form in (text, respelled(text)) if form)
        groups = [
            list(dict.fromkeys(tuple(stem(_shorten(w)) for w in one) for one in _spellings(*alike)))
            for alike in zip(*forms, strict=False)
        ]
    # A run of characters without spaces is looked for in one go, so it counts as one word.
    check_query_words(sum(1 if is_unspaced(own[-1][0][:1]) else len(own[-1]) for own in groups))
    return groups


def _spellings(written: Spellings, other: Spellings | None = None) -> Spellings:
    """Each is a group's words joined, and then apart. Apart, each word may take either form."""
    if not other:
        return written
    pairs = zip(written[1], other[1], strict=False)
    parts: list[Spellings] = [[(word,) for word in dict.fromkeys(pair)] for pair in pairs]
    return [written[0], other[0], *_mixtures(parts)]


def phrase_spellings(text: str, analyzer: Analyzer) -> Spellings:
    """All the words of a query as one group."""
    groups = word_groups(text, analyzer)
    check_query_words(sum(len(spellings[-1]) for spellings in groups))
    return _mixtures(groups) if groups else []


def _mixtures(groups: list[Spellings]) -> Spellings:
    """Each group in each of its spellings. Once those are many, the later groups vary in step."""
    free, count = 0, 1
    while free < len(groups) and (count := count * len(groups[free])) <= MAX_MIXTURES:
        free += 1
    rest = groups[free:]
    steps = range(max(map(len, rest), default=1))
    ends = [tuple(chain(*(own[min(step, len(own) - 1)] for own in rest))) for step in steps]
    return list(dict.fromkeys(tuple(chain(*each)) for each in product(*groups[:free], ends)))


def stemmer_of(analyzer: Analyzer) -> Callable[[str], str] | None:
    """Return what one of our analyzers does to each word."""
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
