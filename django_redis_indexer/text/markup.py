"""The text that a reader of some HTML sees.

It is read as a stream of tags and text. Building a tree as a browser does can take time and memory
quadratic in the size of the HTML, and Python's own tokenizer differs between patch releases.
"""

from collections.abc import Iterator

from .folding import SEAM

# These hold no tags, so the text that they hide ends at the next tag.
_HIDDEN = {"iframe", "noembed", "noframes", "noscript", "script", "style"}
_INLINE = (
    "a abbr b bdi bdo big cite code del dfn em font i ins kbd mark rb rp rt ruby s samp small span "
    "strike strong tt u var wbr"
)
# What a tag leaves in the text. Any other tag ends a word.
_SEPARATORS = {
    **dict.fromkeys([*_INLINE.split(), *_HIDDEN], ""),
    # Raised or lowered text may be a footnote's number, or a part of the word as in H₂O.
    **dict.fromkeys(["sub", "sup"], SEAM),
}
_RUBY = {"rb", "rp", "rt", "ruby"}


def visible_text(html: str) -> str:
    body: list[str] = []
    # The readings above ruby text go last, so that the words below them stay side by side.
    readings: list[str] = []
    output = body
    for tag, opens, text in _visible_tokens(html):
        if opens and tag == "rt":
            output = readings
            output.append(" ")
        elif opens and tag == "rp":  # Brackets for browsers that cannot show ruby.
            output = []
        elif tag in _RUBY or (tag and tag != "br" and tag not in _SEPARATORS):
            output = body  # The end tags of <rt> and <rp> are optional.
        output.append(_SEPARATORS.get(tag, " ") if tag else text)
    return " ".join("".join(body + readings).replace("\0", "").split())


def _visible_tokens(html: str) -> Iterator[tuple[str, bool, str]]:
    """Yield a tag's name and whether it is a start tag, or else some text."""
    # Imported late, since that takes tens of milliseconds and most projects index no HTML.
    from turbohtml import TokenType, tokenize

    open_templates, is_hidden = 0, False
    for token in tokenize(html, capture_attributes=False):
        if tag := token.tag:
            opens = token.type == TokenType.START_TAG
            is_hidden = opens and tag in _HIDDEN
            if tag == "template":
                open_templates = max(0, open_templates + (1 if opens else -1))
            elif not open_templates:
                yield tag, opens, ""
        elif token.type == TokenType.TEXT and not (is_hidden or open_templates):
            yield "", False, token.data or ""
