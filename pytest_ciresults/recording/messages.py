"""Turning a failure or a warning into text that is safe to keep and to publish."""

from __future__ import annotations

import os
import re

from ..util.text import shorten, storable

MESSAGE_LIMIT = 4000

# A word of the name must end in one of the first, or be one of the second. TOKENS and TOKENIZERS are neither.
_SECRET_NAME = re.compile(
    r"((TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?)|(^|_)(KEY|APIKEY|AUTH|PASS|PAT))\d*($|_)", re.I
)
_ABOUT_A_SECRET = re.compile(r"_(LEN|LENGTH|SIZE|COUNT|LIMIT|FILE|PATH|DIR|NAME|TYPE)$", re.I)
_NUMBER_OR_BOOLEAN = re.compile(r"[-+]?\d{1,12}(\.\d*)?(e[-+]?\d+)?|true|false|enabled|disabled", re.I)
_SHORTEST_SECRET = 6
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}@")
_ENVIRON_REPR = re.compile(r"environ\(\{.*")
_COLOUR = re.compile(r"(\x1b|\\x1b)\[[0-9;]*m")


def keepable(text: str) -> str:
    """Bounded, and without the values of variables that are named like secrets."""
    secrets = [storable(value) for name, value in os.environ.items() if _is_secret(name, value)]
    text = storable(_COLOUR.sub("", text))
    for secret in sorted(secrets, key=len, reverse=True):
        text = _without(secret, text)
    text = _ENVIRON_REPR.sub("environ(...)", _PASSWORD_IN_URL.sub(r"\1***@", text))
    return shorten(text, MESSAGE_LIMIT)


def _is_secret(name: str, value: str) -> bool:
    if len(value) < _SHORTEST_SECRET or not _SECRET_NAME.search(name) or _ABOUT_A_SECRET.search(name):
        return False
    # A key in base64 can begin with a slash too, so a path must begin with a folder that is there.
    top, _, rest = os.path.expanduser(value).lstrip("/").partition("/")
    is_path = value.startswith(("/", "~/", "./", "../")) and bool(rest) and os.path.isdir(f"/{top}")
    return not (is_path or _NUMBER_OR_BOOLEAN.fullmatch(value))


def _without(secret: str, text: str) -> str:
    text = text.replace(secret, "***")
    if "..." in text:  # pytest shortens a long value in an assertion to its two ends
        for length in range(min(len(secret) - 1, 120), _SHORTEST_SECRET - 1, -1):
            text = text.replace(f"{secret[:length]}...", "***...").replace(f"...{secret[-length:]}", "...***")
    return text
