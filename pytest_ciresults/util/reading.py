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

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it",
}


class PlacedError(CiResultsError):
    """A fault at a known place in a file."""

    def __init__(self, path: Path, cause: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(":".join(str(part) for part in (path, line, column) if part is not None) + f": {cause}")
        self.path, self.cause, self.line, self.column = path, cause, line, column


def check_size(path: Path, limit: int) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise CiResultsError(f"{path}: {error.strerror}; check the path") from error
    if not path.is_file():
        raise CiResultsError(f"{path}: not a regular file")
    if size > limit:
        raise CiResultsError(f"{path}: {size // MIB} MiB is over the limit of {limit // MIB} MiB; split the file")


def read_text(path: Path, limit: int, *, only_start: int = -1) -> str:
    """The whole file, or about ``only_start`` bytes of it."""
    check_size(path, limit)
    try:
        with path.open("rb") as file:
            data = file.read(only_start)
    except OSError as error:
        raise CiResultsError(f"{path}: {error.strerror}") from error
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise PlacedError(path, f"this is {kind}")
    for encoding in _likely_encodings(data):
        try:
            # Not final: a kill, or our own cut, may have torn the last character.
            return codecs.getincrementaldecoder(encoding)().decode(data).lstrip("\ufeff")
        except UnicodeError:
            continue
    raise PlacedError(path, "this is not text in UTF-8, UTF-16, GBK or Windows-1252; save it as UTF-8")


def _likely_encodings(data: bytes) -> Iterator[str]:
    declared = next((encoding for bom, encoding in _BOMS if data.startswith(bom)), None)
    start = data[:200]
    if declared:
        yield declared
    elif start.count(0) > len(start) // 4:
        yield "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    else:
        yield "utf-8"
        # Chinese text is pairs of high bytes. Western text has them one at a time, or two within a word.
        western = re.findall(rb"(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])|[a-z][\x80-\xff]{2}(?=[a-z])", data)
        if len(western) * 2 < len(re.findall(rb"[\x80-\xff]+", data)):
            yield "gb18030"
        yield "cp1252"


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
            raise PlacedError(path, "the JSON is nested far deeper than this format ever is") from None
        except ValueError as error:
            raise PlacedError(path, "a number in it has too many digits") from error
        if self._repeated:
            holder, key = self._repeated
            raise self.error([*_path_to(holder, self.value), key], f"the key {key!r} appears twice; keep one")

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made = dict(pairs)
        if len(made) < len(pairs):  # the outermost one is seen last, and nothing can have replaced it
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
        members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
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
