"""Analyzers, which turn stored text and query text alike into the words of an index."""

from collections.abc import Callable, Iterable
from functools import cache
from hashlib import blake2b, sha256

from django_redis_indexer.exceptions import QueryTooLarge
from django_redis_indexer.text.folding import fold
from django_redis_indexer.text.snowball import Snowball, stemmer_version
from django_redis_indexer.text.words import ASCII_WORD, folded_word, is_unspaced

Analyzer = Callable[[str], Iterable[str]]

MAX_QUERY_LENGTH = 1000
MAX_QUERY_WORDS = 64
MAX_WORD_LENGTH = 100

# Every supported Python has these characters in its Unicode tables. The second line is for
# stemmers that no version tells of: it has the kind of words that Snowball's releases differ on.
SAMPLE = (
    "The QUICK foxes weren't running to north-west Łódź, C++ 3.14 a@b.example #1 音乐 Москвы "
    "university added organization emergency lateral pasted evening geologist internal skis"
)


def analyze(text: str) -> list[str]:
    """The words of a text in order, without case or accents.

    In scripts written without spaces, such as Chinese and Thai, each character is a word.
    """
    if text.isascii():
        words = ASCII_WORD.findall(text.lower())
    else:
        text = fold(text)
        words = folded_word().findall(text)
    if len(text) > MAX_WORD_LENGTH and max(map(len, words), default=0) > MAX_WORD_LENGTH:
        return [_shorten(word) for word in words]
    return words


def _shorten(word: str) -> str:
    """Keep the start, for prefix searches, and a digest, to tell long words apart."""
    if len(word) <= MAX_WORD_LENGTH:
        return word
    digest = blake2b(word.encode(), digest_size=8).hexdigest()
    return word[: MAX_WORD_LENGTH - len(digest)] + digest


@cache
def stemming(language: str) -> Analyzer:
    """``analyze``, then the Snowball stemmer for a language such as "english" or "en"."""
    snowball = Snowball(language.lower())

    def analyze_and_stem(text: str) -> list[str]:
        return [snowball.stem(word) for word in analyze(text)]

    vars(analyze_and_stem)["version"] = stemmer_version()
    return analyze_and_stem


def signature(analyzer: Analyzer) -> str:
    """A digest of an analyzer's name, its ``version`` if it has one, and its words for a sample.

    Its bytecode and the version of the Unicode tables are left out. Both differ between Pythons
    that find the same words, and each Python would then refuse the index that the other built.
    """
    name = getattr(analyzer, "__qualname__", type(analyzer).__qualname__)
    facts = name, str(getattr(analyzer, "version", "")), list(analyzer(SAMPLE))
    return sha256(ascii(facts).encode()).hexdigest()[:8]


def word_groups(text: str, analyzer: Analyzer) -> list[tuple[str, ...]]:
    """The distinct words of a query, with those that must be adjacent in the data together.

    A run of characters from an unspaced script is one group. Any other word stands alone.
    """
    check_query_length(text)
    words = analyzer(text)
    groups = list(dict.fromkeys(zip(words) if text.isascii() else _join_runs(words, fold(text))))
    check_query_words(len(groups))
    return groups


def phrase_words(text: object, analyzer: Analyzer) -> list[str]:
    """All the words of a query, in order."""
    if text is None:
        raise ValueError("Cannot use None as a query value")
    check_query_length(str(text))
    words = list(analyzer(str(text)))
    check_query_words(len(words))
    return words


def _join_runs(words: Iterable[str], folded: str) -> list[tuple[str, ...]]:
    """Group the unspaced words that touch in the text. An analyzer gives no offsets."""
    groups: list[tuple[str, ...]] = []
    end, in_run = 0, False
    for word in words:
        start = folded.find(word, end) if word and is_unspaced(word[0]) else -1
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
