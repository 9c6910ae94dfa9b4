"""The text that a reader of some HTML sees."""

import re
from html import unescape

from django_redis_indexer.text.folding import SEAM

# These end a word. Browsers show any other element inside the line, even one that they do not know.
_BLOCKS = """
    address article aside audio blockquote br button canvas caption center dd details dialog dir div
    dl dt embed fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr iframe img
    input label legend li main math menu nav object ol optgroup option p pre q section select
    summary svg table td text textarea th title tr ul video
"""
_KEPT = {*_BLOCKS.split(), "sub", "sup", "rt"}
_HIDDEN = {"script", "style", "template", "rp"}
_RUBY, _SCRIPT, _TAG = (
    re.compile("<rt>(.*?)</rt>", re.S),
    re.compile("</?su[bp]>"),
    re.compile("<.*?>"),
)


def visible_text(html: str) -> str:
    # Python's own parser differs between patch releases, and each would then index other words.
    import nh3

    html = html.encode(errors="replace").decode()
    bare = nh3.clean(html, tags=_KEPT, clean_content_tags=_HIDDEN, attributes={"*": set()})
    # The readings above ruby text go last, so that the words below them stay side by side.
    pieces = _RUBY.split(bare)
    text = " ".join(["".join(pieces[::2]), *pieces[1::2]])
    # Raised or lowered text may be a footnote's number, or a part of the word as in H₂O.
    return " ".join(unescape(_TAG.sub(" ", _SCRIPT.sub(SEAM, text))).split())
