"""Making messages and output safe to keep and to publish."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence

from .text import shorten, storable, without_escapes

MESSAGE_LIMIT = 4000

# TOKENS and TOKENIZERS match neither list.
_SECRET_NAME = re.compile(
    r"((TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?)"  # the end of a word
    r"|(^|_)(KEY|APIKEY|AUTH|PASS|PAT))"  # a whole word
    r"\d*($|_)",
    re.I,
)
_ABOUT_A_SECRET = re.compile(r"_(LEN|LENGTH|SIZE|COUNT|LIMIT|FILE|PATH|DIR|NAME|TYPE)$", re.I)
_NUMBER_OR_BOOLEAN = re.compile(
    r"[-+]?\d{1,12}(\.\d*)?(e[-+]?\d+)?|true|false|enabled|disabled", re.I
)
_SHORTEST_SECRET = 6
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}@")
_OPEN_URL = re.compile(r":(/|//[^/\s@]*)?\Z")
_ENVIRON_REPR = re.compile(r"environ\(\{.*")


def keepable(text: str) -> str:
    """Bounded, and without secrets."""
    plain = storable(without_escapes(text))
    secrets = [storable(secret) for secret in secret_values()]
    return shorten(masked(plain, secrets), MESSAGE_LIMIT)


def secret_values() -> list[str]:
    """The values of variables that are named like secrets, plain and escaped, the longest first."""
    spellings = set()
    for name, value in os.environ.items():
        if is_secret(name, value):
            spellings.update([value, repr(value)[1:-1], json.dumps(value)[1:-1]])
    return sorted(spellings, key=len, reverse=True)


def masked(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = _without(secret, text)
    return _ENVIRON_REPR.sub("environ(...)", _PASSWORD_IN_URL.sub(r"\1***@", text))


class Masker:
    """Masks bytes that come in pieces, where a secret may lie across two of them.

    The end of a piece is held back while it may be the start of a secret, or of a URL with a
    password. It is masked together with the next piece, or by ``flush``.
    """

    def __init__(self) -> None:
        # Latin-1 has a character for each byte, so output that is not UTF-8 stays unchanged.
        self._secrets = [os.fsencode(secret).decode("latin-1") for secret in secret_values()]
        self._held = ""

    def feed(self, piece: bytes) -> bytes:
        text = self._held + piece.decode("latin-1")
        for secret in self._secrets:
            text = text.replace(secret, "***")
        cut = min((_start_of(secret, text) for secret in self._secrets), default=len(text))
        if open_url := _OPEN_URL.search(text, max(len(text) - 800, 0)):
            cut = min(cut, open_url.start())
        self._held = text[cut:]
        return masked(text[:cut], self._secrets).encode("latin-1")

    def flush(self) -> bytes:
        text = self._held
        self._held = ""
        return masked(text, self._secrets).encode("latin-1")


def _start_of(secret: str, text: str) -> int:
    """Where an end of ``text`` begins that could go on as ``secret``."""
    for start in range(max(len(text) - len(secret) + 1, 0), len(text)):
        if text[start] == secret[0] and secret.startswith(text[start:]):
            return start
    return len(text)


def is_secret(name: str, value: str) -> bool:
    if (
        len(value) < _SHORTEST_SECRET
        or not _SECRET_NAME.search(name)
        or _ABOUT_A_SECRET.search(name)
    ):
        return False
    # A key in base64 can begin with a slash too, so a path must begin with a folder that is there.
    top, _, rest = os.path.expanduser(value).lstrip("/").partition("/")
    is_path = value.startswith(("/", "~/", "./", "../")) and bool(rest) and os.path.isdir(f"/{top}")
    return not (is_path or _NUMBER_OR_BOOLEAN.fullmatch(value))


def _without(secret: str, text: str) -> str:
    text = text.replace(secret, "***")
    if "..." in text:  # pytest shortens a long value in an assertion to its two ends
        for length in range(min(len(secret) - 1, 120), _SHORTEST_SECRET - 1, -1):
            text = text.replace(f"{secret[:length]}...", "***...")
            text = text.replace(f"...{secret[-length:]}", "...***")
    return text
