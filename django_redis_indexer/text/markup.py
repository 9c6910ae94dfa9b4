"""The text that a reader of some HTML sees."""

import re
from html import unescape

from .folding import SEAM

# These may stand inside a word. Any other tag ends one.
_INLINE = re.compile(
    "a|abbr|b|bd[io]|big|cite|code|del|dfn|em|font|i|ins|kbd|mark|rb|ruby|s|samp|small|span|strike"
    "|strong|tt|u|var|wbr"
)
_HIDDEN = {"iframe", "noembed", "noframes", "noscript", "rp", "script", "style", "template"}
_NAME, _TAG = re.compile("<([a-z][a-z0-9:-]*)"), re.compile("<[^>]*>")
_RUBY, _SCRIPT = re.compile("<rt>(.*?)</rt>", re.DOTALL), re.compile("</?su[bp]>")


def visible_text(html: str) -> str:
    # Python's own parser differs between patch releases, and each would then index other words.
    import nh3

    html = html.encode(errors="replace").decode()
    names = set(_NAME.findall(html.lower())) - _HIDDEN
    kept = {name for name in names if not _INLINE.fullmatch(name)}
    bare = nh3.clean(html, tags=kept, clean_content_tags=_HIDDEN, attributes={"*": set()})
    # The readings above ruby text go last, so that the words below them stay side by side.
    pieces = _RUBY.split(bare)
    text = " ".join(["".join(pieces[::2]), *pieces[1::2]])
    # Raised or lowered text may be a footnote's number, or a part of the word as in H₂O.
    return " ".join(unescape(_TAG.sub(" ", _SCRIPT.sub(SEAM, text))).split())
