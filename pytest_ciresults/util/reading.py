"""Reading a user's file as text or JSON, however an editor saved it."""

from __future__ import annotations

import codecs
import gc
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Union

from .errors import CiResultsError

MIB = 2**20

JsonPath = Sequence[Union[str, int]]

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
        place = ":".join(str(part) for part in (path, line, column) if part is not None)
        super().__init__(f"{place}: {cause}")
        self.path = path
        self.cause = cause
        self.line = line
        self.column = column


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
    path: Path, limit: int, encoding: str | None = None, advice: str = "save the file as UTF-8"
) -> str:
    """``advice`` is for the user whose file is not Unicode, and who has named no encoding."""
    check_encoding(encoding)
    data = _read_bytes(path, limit)
    try:
        return _decode(data, encoding, "strict")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        if encoding:
            cause = f"this line is not {encoding}; mend it, or name another encoding"
        else:
            cause = f"this line is not UTF-8 or UTF-16, and may be in a Windows code page; {advice}"
        raise PlacedError(path, cause, line) from error


def read_start(path: Path, limit: int, size: int, encoding: str | None = None) -> str:
    """The first ``size`` bytes, to tell what kind of file it is. Its ASCII is enough for that."""
    try:
        return _decode(_read_bytes(path, limit, size), encoding, "replace")
    except UnicodeError as error:  # as from utf-16, for a file without a byte-order mark
        cause = f"this line is not {encoding}; mend it, or name another encoding"
        raise PlacedError(path, cause, 1) from error


def lines_of_json(path: Path, limit: int) -> Iterator[str]:
    """One at a time. JSON is always in a Unicode encoding."""
    encoding = json.detect_encoding(_read_bytes(path, limit, 4))
    with path.open(encoding=encoding, errors="replace") as file:
        yield from file


def _read_bytes(path: Path, limit: int, size: int = -1) -> bytes:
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


def _decode(data: bytes, encoding: str | None, errors: str) -> str:
    """The standard library tells UTF-8, UTF-16 and UTF-32 apart. A code page must be named.

    No code page is guessed, as a few names among much ASCII are too little to go by. The decoder
    is incremental so that it leaves out a last character that a kill has cut in two.
    """
    decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(data))(errors)
    return decoder.decode(data).lstrip("\ufeff")


class JsonFile:
    """A parsed document that can say where each of its values stands.

    The standard parser keeps no positions. So ``place`` walks the text again along the path to a
    value, and lets that parser skip each member on the way. Only a fault pays for this.
    """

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
        # The last object with a repeated key is reported, as a later repeat of its own key could
        # have dropped an earlier one from the document.
        if len(made) < len(pairs):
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
        line = self._text.count("\n", 0, offset) + 1
        column = offset - self._text.rfind("\n", 0, offset)
        return line, column

    def _members(self, offset: int) -> Iterator[tuple[str | int, int]]:
        """The key or index, and the offset, of each member of the value at ``offset``."""
        text = self._text
        decode = json.JSONDecoder().raw_decode
        opener = text[offset]
        index = 0
        if opener not in "[{":
            return
        offset = self._skip(offset + 1)
        while text[offset] not in "]}":
            key: str | int = index
            if opener == "{":
                key, offset = decode(text, offset)
                offset = self._skip(offset)
            yield key, offset
            _, end = decode(text, offset)
            offset = self._skip(end)
            index += 1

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
        if isinstance(value, dict):
            pending += [(member, [*path, key]) for key, member in value.items()]
        elif isinstance(value, list):
            pending += [(member, [*path, index]) for index, member in enumerate(value)]
    return []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, and searching a million for some takes longer than reading them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
