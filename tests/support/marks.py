"""Markers that say what a test needs, and the checks behind them."""

import pytest

from tests.support import backends
from tests.support.servers import find_program

needs_redis_server = pytest.mark.needs_redis_server
needs_program = pytest.mark.needs_program
vendor = pytest.mark.vendor
once = pytest.mark.once
slow = pytest.mark.slow


def missing(what):
    """Skip for lack of something, except in CI, where a skip would hide a broken installation."""
    (pytest.fail if backends.CI else pytest.skip)(f"{what} is not installed.")


def require_program(*names):
    for name in names:
        if find_program(name) is None:
            missing(name)


def require_redis_server():
    if backends.REDIS == "memory":
        pytest.skip("Needs redis-server, and this run uses memory://.")
    require_program("redis-server")


def require_vendor(*names):
    if not names or not set(names) <= set(backends.VENDORS):
        raise ValueError(f"vendor() takes some of {backends.VENDORS}, not {names}.")
    if backends.DATABASE not in names:
        pytest.skip(f"Needs TEST_DATABASE={' or '.join(names)}.")


CHECKS = {
    "vendor": require_vendor,
    "needs_redis_server": require_redis_server,
    "needs_program": require_program,
}
