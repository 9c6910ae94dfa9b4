"""The back ends of this test run, chosen by TEST_DATABASE and TEST_REDIS."""

import os
import shutil

VENDORS = ("sqlite", "postgresql", "mysql")


def choice(variable, allowed, default):
    value = os.environ.get(variable) or default
    if value not in allowed:
        raise ValueError(f"{variable} is {value!r}, but must be one of: {', '.join(allowed)}.")
    return value


CI = bool(os.environ.get("CI"))
DATABASE = choice("TEST_DATABASE", VENDORS, "sqlite")
# CI never settles for memory:// by itself, which would skip the server's tests unseen.
REDIS = choice(
    "TEST_REDIS", ("server", "memory"), "server" if CI or shutil.which("redis-server") else "memory"
)
