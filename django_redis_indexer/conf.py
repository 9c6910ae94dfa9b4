"""The ``REDIS_INDEXER`` setting, validated."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

DEFAULTS: dict[str, Any] = {
    "URL": "redis://127.0.0.1:6379/0",
    "PREFIX": "dri",
    "FALLBACK": True,
    "STRICT": False,
    "TRIGGERS": True,
    "CACHE_MB": 128,
    "OPTIONS": {},
}


@dataclass(frozen=True, eq=False, repr=False)  # No repr: URLs and options hold passwords.
class Config:
    urls: tuple[str, ...]
    prefix: str
    fallback: bool
    strict: bool  # A query that no index answers is refused.
    triggers: bool
    cache_bytes: int
    options: dict[str, Any]


@cache
def config() -> Config:
    """Return the current settings. Caches elsewhere are keyed by the identity of the result."""
    given = getattr(settings, "REDIS_INDEXER", {})
    _require(isinstance(given, dict), "must be a dict")
    unknown = ", ".join(sorted(map(repr, given.keys() - DEFAULTS.keys())))
    _require(not unknown, f"has the unknown key {unknown}; the keys are {', '.join(DEFAULTS)}")
    values = DEFAULTS | given
    urls = values["URL"] if isinstance(values["URL"], list | tuple) else [values["URL"]]
    _require(
        bool(urls) and all(isinstance(url, str) for url in urls),
        "needs a URL that is a string or a list of strings",
    )
    prefix = values["PREFIX"]
    _require(
        isinstance(prefix, str) and re.fullmatch(r"[\w.:/@-]+", prefix) is not None,
        "needs a PREFIX made of letters, digits and the characters _ . : / @ -",
    )
    for name in ("FALLBACK", "STRICT", "TRIGGERS"):
        _require(isinstance(values[name], bool), f"needs True or False for {name}")
    _require(isinstance(values["OPTIONS"], dict), "needs a dict for OPTIONS")
    megabytes = values["CACHE_MB"]
    is_size = type(megabytes) in (int, float) and 0 <= megabytes < 1e9
    _require(is_size, "needs a number that is 0 or more for CACHE_MB")
    fallback, strict = values["FALLBACK"], values["STRICT"] or not values["FALLBACK"]
    triggers, options = values["TRIGGERS"], values["OPTIONS"]
    return Config(tuple(urls), prefix, fallback, strict, triggers, int(megabytes * 1e6), options)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ImproperlyConfigured(f"REDIS_INDEXER {complaint}.")


@receiver(setting_changed)
def _forget(*, setting: str, **kwargs: object) -> None:
    if setting in ("REDIS_INDEXER", "DATABASE_ROUTERS", "TIME_ZONE", "USE_TZ"):
        config.cache_clear()
