"""The text that a reader of some HTML sees."""

import re
from html import unescape

# Python's own parser differs between patch releases, and each would then index other words.
_MARKUP = re.compile(
    r"""
      <!--.*?(?:-->|\Z)
    | <(script|style|template)(?=[\s/>]).*?(?:</\1\s*>|\Z)
    | <(?:/?(?P<name>[a-z][^\s/>]*+)|[!?]) (?: =\s*+(?:"[^"]*+"?|'[^']*+'?) | [^>] )*+ >?
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# These may stand inside a word. Any other tag ends one.
_INLINE = re.compile(
    "a|abbr|b|bd[io]|big|cite|code|del|dfn|em|font|i|ins|kbd|mark|s|samp|small|span|strike|strong"
    "|su[bp]|tt|u|var|wbr",
    re.IGNORECASE,
)
_HUGE_REFERENCE = re.compile(r"&#\d{100,};?")  # int() refuses thousands of digits.


def visible_text(html: str) -> str:
    text = _MARKUP.sub(lambda tag: "" if _INLINE.fullmatch(tag["name"] or "") else " ", html)
    return " ".join(unescape(_HUGE_REFERENCE.sub(" ", text)).split())
