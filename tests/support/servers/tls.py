"""A self-signed certificate for loopback servers."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from .base import HOST, run


@cache
def certificate():
    """Return the paths of a certificate, which is its own authority, and of its key."""
    directory = Path(tempfile.mkdtemp(prefix="tls-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    cert, key = str(directory / "cert.pem"), str(directory / "key.pem")
    run(
        *("openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", "/CN=localhost"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", f"subjectAltName=IP:{HOST},DNS:localhost"),
        *("-addext", "keyUsage=digitalSignature,keyCertSign"),
        *("-out", cert, "-keyout", key),
    )
    return cert, key


def certificate_without_address(directory):
    """Return the path of a certificate for the same key, which lists only the name `localhost`."""
    cert = str(directory / "name.pem")
    run(
        *("openssl", "req", "-x509", "-days", "2", "-subj", "/CN=localhost"),
        *("-addext", "subjectAltName=DNS:localhost", "-key", certificate()[1], "-out", cert),
    )
    return cert
