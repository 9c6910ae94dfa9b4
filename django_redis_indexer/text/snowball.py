"""Snowball stemming for words that have lost their accents."""

import re
import threading
from importlib import metadata

from django.core.exceptions import ImproperlyConfigured

from .folding import fold

# Stemming has to follow folding, or "creee" would not find "créée". But Snowball knows some
# endings only by their accents, so those are put back first. A wrong guess is made alike for
# data and queries, and so never hides a word from its own spelling.
_ACCENTED_ENDINGS = {
    ("french", "fr", "fra", "fre"): "ée ées ité ités ière ières ièrement",
    ("spanish", "es", "esl", "spa"): (
        "ación ución ía ías ían íamos ábamos áis éis ió ará arán arás erá erán irá irán "
        "ancia ancias encia encias"  # The longest ending wins, which spares these from -ía.
    ),
    ("portuguese", "pt", "por"): (
        "ção ções ência ências ância ável ível ávamos íamos arão erão irão"
    ),
    ("italian", "it", "ita"): "ità erà erò irà irò",
    ("czech", "cs", "ces", "cze"): "ům ých ého ému ými ách",
    ("polish", "pl", "pol"): "ów",
    ("arabic", "ar", "ara"): "\N{ARABIC LETTER TEH MARBUTA}",
}


class Snowball(threading.local):
    """One stemmer for each thread, because a PyStemmer object keeps state between calls."""

    def __init__(self, language: str) -> None:
        try:
            import Stemmer
        except ImportError as error:
            raise ImproperlyConfigured(
                f"language={language!r} needs PyStemmer: "
                "pip install 'django-redis-indexer[stemming]'"
            ) from error
        try:
            self._stemmer = Stemmer.Stemmer(language)
        except (KeyError, UnicodeError) as error:
            raise ImproperlyConfigured(
                f"There is no stemmer for language={language!r}. "
                f"The known languages are {', '.join(Stemmer.algorithms())}."
            ) from error
        self._endings = _accented_endings(language)
        self._ending = re.compile(f"(?<=..)(?:{'|'.join(self._endings)})$")

    def stem(self, word: str) -> str:
        """The folded stem of a folded word. It is never empty."""
        if self._endings and (match := self._ending.search(word)):
            stem: str = self._stemmer.stemWord(word[: match.start()] + self._endings[match[0]])
        else:
            stem = self._stemmer.stemWord(word)
        return (stem if stem.isascii() else fold(stem)) or word


def stemmer_version() -> str:
    """Return the release of PyStemmer, which is numbered after the Snowball that it holds."""
    try:
        version = metadata.version("PyStemmer")
    except metadata.PackageNotFoundError:  # A frozen application may have no metadata.
        import Stemmer

        version = Stemmer.version()
    # A fourth number changes only the packaging, as 2.2.0.2 did for a new Python.
    return ".".join(version.split(".")[:3])


def _accented_endings(language: str) -> dict[str, str]:
    return {
        fold(ending): ending
        for names, endings in _ACCENTED_ENDINGS.items()
        if language in names
        for ending in endings.split()
    }
