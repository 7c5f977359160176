"""Turning a failure or a warning into text that is safe to keep and to publish."""

from __future__ import annotations

import os
import re

from ..util.text import shorten, storable

MESSAGE_LIMIT = 4000

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(KEY|APIKEY|AUTH|PASS|PAT)($|_)", re.I)
_SHORTEST_SECRET = 6
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}@")
_ENVIRON_REPR = re.compile(r"environ\(\{.*")
_COLOUR = re.compile(r"(\x1b|\\x1b)\[[0-9;]*m")


def keepable(text: str) -> str:
    """Bounded, and without the values of variables that are named like secrets."""
    secrets = [
        storable(value)
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name)
    ]
    text = storable(_COLOUR.sub("", text))
    for secret in sorted(secrets, key=len, reverse=True):
        text = _without(secret, text)
    text = _ENVIRON_REPR.sub("environ(...)", _PASSWORD_IN_URL.sub(r"\1***@", text))
    return shorten(text, MESSAGE_LIMIT)


def _without(secret: str, text: str) -> str:
    text = text.replace(secret, "***")
    if "..." in text:  # pytest shortens a long value in an assertion to its two ends
        for length in range(min(len(secret) - 1, 120), _SHORTEST_SECRET - 1, -1):
            text = text.replace(f"{secret[:length]}...", "***...").replace(f"...{secret[-length:]}", "...***")
    return text
