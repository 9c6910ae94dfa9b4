"""Snippets of HTML that show why a text matched a search."""

from collections import Counter
from collections.abc import Iterator

from django.utils.html import escape
from django.utils.safestring import SafeString

from .analysis import Analyzer, analyze, stemming
from .folding import SEAM
from .markup import visible_text
from .matching import Match, Token, find_matches, tokenize
from .syntax import parse
from .variants import Language, Synonyms

ELLIPSIS = "…"


def highlight(
    text: str | None,
    query: str,
    *,
    length: int | None = 200,
    language: str | None = None,
    analyzer: Analyzer | None = None,
    synonyms: Synonyms = (),
    html: bool = False,
    fuzzy: bool = False,
    prefix: bool = False,
) -> SafeString:
    """An escaped snippet of ``text`` with the matches for ``query`` in ``<mark>``.

    It holds up to ``length`` characters from around the best cluster of matches, or the whole
    text if ``length`` is None. Give the other options as the index and the search have them, to
    mark the words that the search found. With ``html`` the text's own tags are dropped.
    """
    if length is not None and length < 1:
        raise ValueError(f"length must be at least 1, or None for the whole text, not {length}.")
    if language and analyzer:
        raise ValueError("Give either language or analyzer, not both.")
    analyzer = stemming(language) if language else analyzer or analyze
    text = visible_text(text or "") if html else text or ""
    tokens = tokenize(text, analyzer)
    matches = find_matches(text, tokens, parse(query, prefix), Language(analyzer, synonyms), fuzzy)
    start, end = 0, len(text)
    if length is not None and length < len(text):
        start, end = _window(_best_cluster(matches, length), tokens, length, len(text))
    return SafeString("".join(_render(text, matches, start, end)).replace(SEAM, ""))


def _best_cluster(matches: list[Match], length: int) -> tuple[int, int]:
    """Return the span of at most ``length`` with the most distinct terms, then most matches."""
    best, best_score = (0, 0), (0, 0)
    inside: Counter[int] = Counter()
    first = 0
    for last, match in enumerate(matches):
        inside[match.term] += 1
        while first < last and match.end - matches[first].start > length:
            term = matches[first].term
            inside[term] -= 1
            if not inside[term]:
                del inside[term]
            first += 1
        score = (len(inside), last - first + 1)
        if score > best_score:
            best, best_score = (matches[first].start, match.end), score
    return best


def _window(
    cluster: tuple[int, int], tokens: list[Token], length: int, total: int
) -> tuple[int, int]:
    """Centre a window on the cluster, then move each end inwards to a word boundary."""
    first, last = cluster
    margin = max(0, length - (last - first)) // 2
    start = max(0, min(first - margin, total - length))
    end = start + length
    if start > 0:
        start = min((t.start for t in tokens if start <= t.start <= first), default=start)
    if end < total:
        end = max((t.end for t in tokens if last <= t.end <= end), default=end)
    return start, end


def _render(text: str, matches: list[Match], start: int, end: int) -> Iterator[str]:
    if start > 0:
        yield ELLIPSIS
    position = start
    for first, last in _marks(matches, start, end):
        yield f"{escape(text[position:first])}<mark>{escape(text[first:last])}</mark>"
        position = last
    yield escape(text[position:end])
    if end < len(text):
        yield ELLIPSIS


def _marks(matches: list[Match], start: int, end: int) -> list[tuple[int, int]]:
    """Return the matches clipped to the window, merging those that touch or overlap."""
    marks: list[tuple[int, int]] = []
    for match in matches:
        first, last = max(match.start, start), min(match.end, end)
        if first >= last:
            continue
        if marks and first <= marks[-1][1]:
            marks[-1] = (marks[-1][0], max(marks[-1][1], last))
        else:
            marks.append((first, last))
    return marks
