"""Reading a user's file as text or JSON, however an editor saved it."""

from __future__ import annotations

import codecs
import gc
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Union

from .errors import CiResultsError

MIB = 2**20

JsonPath = Sequence[Union[str, int]]

# What spreadsheets on Windows save, the strictest first.
_GUESSABLE = ["gb2312", "cp1252", "gb18030"]
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it",
}


class PlacedError(CiResultsError):
    """A fault at a known place in a file."""

    def __init__(
        self, path: Path, cause: str, line: int | None = None, column: int | None = None
    ) -> None:
        super().__init__(
            ":".join(str(part) for part in (path, line, column) if part is not None) + f": {cause}"
        )
        self.path, self.cause, self.line, self.column = path, cause, line, column


def check_size(path: Path, limit: int) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise CiResultsError(f"{path}: {error.strerror}; check the path") from error
    if not path.is_file():
        raise CiResultsError(f"{path}: not a regular file")
    if size > limit:
        raise CiResultsError(
            f"{path}: {size // MIB} MiB is over the limit of {limit // MIB} MiB; split the file"
        )


def check_encoding(name: str | None) -> None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise CiResultsError(
            f"{name!r} is no encoding; name one such as utf-8, gbk or cp1252"
        ) from None


def read_text(
    path: Path, limit: int, encoding: str | None = None, warn: Callable[[str], None] | None = None
) -> str:
    """``warn`` hears of an encoding that had to be guessed. Without it the warning is logged."""
    check_encoding(encoding)
    text, guess = _decoded(path, _read_bytes(path, limit, -1), encoding)
    if guess:
        warning = f"this is not UTF-8, so it is read as {guess}; if names look wrong,"
        if warn:
            warn(f"{warning} pass --encoding")
        else:
            logging.getLogger("pytest_ciresults").warning(
                "%s: warning: %s save it as UTF-8", path, warning
            )
    return text


def read_start(path: Path, limit: int, size: int, encoding: str | None = None) -> str:
    """About ``size`` bytes, to tell what kind of file it is."""
    data = _read_bytes(path, limit, size)
    return _decoded(
        path, data[: data.rfind(b"\n") + 1 or None] if len(data) == size else data, encoding
    )[0]


def lines_of_json(path: Path, limit: int) -> Iterator[str]:
    """One at a time. JSON is always in a Unicode encoding."""
    with path.open(
        encoding=json.detect_encoding(_read_bytes(path, limit, 4)), errors="replace"
    ) as file:
        yield from file


def _read_bytes(path: Path, limit: int, size: int) -> bytes:
    check_size(path, limit)
    try:
        with path.open("rb") as file:
            data = file.read(size)
    except OSError as error:
        raise CiResultsError(f"{path}: {error.strerror}") from error
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise PlacedError(path, f"this is {kind}")
    return data


def _decoded(path: Path, data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """The text, and the encoding if it is a guess."""
    try:
        # Not final: a kill, or our own cut, may have torn the last character.
        decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(data))()
        return decoder.decode(data).lstrip("\ufeff"), None
    except UnicodeError as error:
        if encoding:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise PlacedError(
                path, f"this line is not {encoding}; mend it, or name another encoding", line
            ) from error
    from charset_normalizer import from_bytes

    # The threshold lets text through however odd its names are.
    guesses = from_bytes(data, cp_isolation=_GUESSABLE, threshold=10)
    guess = min(
        guesses,
        key=lambda each: min(map(_GUESSABLE.index, each.could_be_from_charset)),
        default=None,
    )
    if guess is None:
        raise PlacedError(
            path, "this is not text in UTF-8, UTF-16, GBK or Windows-1252; save it as UTF-8"
        )
    return str(guess), guess.encoding


class JsonFile:
    """A parsed document that can say where each of its values stands."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._text = text
        self._repeated: tuple[dict[str, Any], str] | None = None
        try:
            self.value: Any = json.loads(text, object_pairs_hook=self._object)
        except json.JSONDecodeError as error:
            cause = f"broken JSON: {error.msg}" if text.strip() else "the file is empty"
            raise PlacedError(path, cause, error.lineno, error.colno) from error
        except RecursionError:
            raise PlacedError(
                path, "the JSON is nested far deeper than this format ever is"
            ) from None
        except ValueError as error:
            raise PlacedError(path, "a number in it has too many digits") from error
        if self._repeated:
            holder, key = self._repeated
            raise self.error(
                [*_path_to(holder, self.value), key], f"the key {key!r} appears twice; keep one"
            )

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(
            pairs
        ):  # the outermost one is seen last, and nothing can have replaced it
            seen: set[str] = set()
            for key, _ in pairs:
                if key in seen:
                    self._repeated = made, key
                seen.add(key)
        return made

    def error(self, where: JsonPath, cause: str) -> PlacedError:
        return PlacedError(self.path, cause, *self.place(where))

    def place(self, where: JsonPath) -> tuple[int, int]:
        """Line and column of a value, or of the nearest one around it that exists."""
        offset = self._skip(0)
        for step in where:
            offset = dict(self._members(offset)).get(step, offset)
        return self._text.count("\n", 0, offset) + 1, offset - self._text.rfind("\n", 0, offset)

    def _members(self, offset: int) -> Iterator[tuple[str | int, int]]:
        text, decode = self._text, json.JSONDecoder().raw_decode
        opener, index = text[offset], 0
        if opener not in "[{":
            return
        offset = self._skip(offset + 1)
        while text[offset] not in "]}":
            key: str | int = index
            if opener == "{":
                key, offset = decode(text, offset)
                offset = self._skip(offset)
            yield key, offset
            offset, index = self._skip(decode(text, offset)[1]), index + 1

    def _skip(self, offset: int) -> int:
        match = _BETWEEN_VALUES.match(self._text, offset)
        return match.end() if match else offset


_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def _path_to(target: object, root: object) -> list[str | int]:
    pending: list[tuple[object, list[str | int]]] = [(root, [])]
    while pending:
        value, path = pending.pop()
        if value is target:
            return path
        members = (
            value.items()
            if isinstance(value, dict)
            else enumerate(value)
            if isinstance(value, list)
            else ()
        )
        pending += [(each, [*path, key]) for key, each in members if isinstance(each, (dict, list))]
    return []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, and looking for some among a million of them takes longer than reading them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
