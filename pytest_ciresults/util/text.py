"""Making users' text safe to store and to print."""

from __future__ import annotations

import json
import re
import signal
from collections.abc import Sequence

# Control characters but tab and line ends, lone surrogates, and the non-characters that XML bans.
_UNSTORABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def storable(text: str) -> str:
    r"""Spell what no text file can hold as a backslash escape, such as ``\x00``."""
    if text.isprintable():
        return text
    return _UNSTORABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_escapes(text: str) -> str:
    """A terminal's codes for colours and the cursor, also where ``storable`` has spelt them."""
    return re.sub(r"(\x1b|\\x1b)\[[0-9;?]*[A-Za-z]", "", text)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long text: its start names the fault and its end is nearest to it."""
    if len(text) <= limit:
        return text
    gap = "\n[...]\n"
    keep = (limit - len(gap)) // 2
    return text[:keep] + gap + text[-keep:]


def headline(message: str) -> str:
    """Its first line, cut to a length that fits into another message."""
    return message.strip().partition("\n")[0][:200]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def natural_order(text: str) -> list[tuple[str, int, str]]:
    """A sort key that puts device 2 before device 10."""
    return [(word, len(digits), digits) for word, digits in re.findall(r"(\D*)(\d*)", text)]


def one_line(text: str) -> str:
    """For a terminal or a CI log: no line break, escape sequence or command to the CI runner."""
    return inert(storable(text).replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t"))


def inert(text: str) -> str:
    """GitHub's runner obeys ``::command`` at the start of a line, and ``##[command]`` anywhere."""
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", text.replace("##[", "## ["))


def inert_json(document: object) -> str:
    """For printing: an escape keeps the value and breaks up the command."""
    return json.dumps(document, indent=2).replace("##[", "#\\u0023[")


def how_it_ended(status: int) -> str:
    """``status`` is a process's exit status, or minus the number of the signal that killed it."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-status, f'signal {-status}')}"


def some_of(names: Sequence[str], most: int = 4) -> str:
    """Such as ``a, b, c, d and 60 more``."""
    listed = ", ".join(names[:most])
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"
