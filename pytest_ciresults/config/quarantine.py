"""The list of ``--ci-quarantine``, and which node ids it names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import translate
from pathlib import Path
from typing import NamedTuple

from ..util.reading import MIB, read_text

MAX_BYTES = 16 * MIB


class Entry(NamedTuple):
    line: int
    text: str

    @property
    def is_quoted(self) -> bool:
        return len(self.text) > 1 and self.text[0] == self.text[-1] == '"'

    @property
    def name(self) -> str:
        unquoted = self.text[1:-1].removeprefix("./") if self.is_quoted else self.text
        return unquoted.rstrip("/")


def read_quarantine(path: Path) -> tuple[Entry, ...]:
    lines = re.split(r"\r\n?|\n", read_text(path, MAX_BYTES))
    entries = (Entry(number, _without_comment(line)) for number, line in enumerate(lines, 1))
    return tuple(entry for entry in entries if entry.text)


def _without_comment(line: str) -> str:
    """A comment begins with a word that begins with #, but not within a parameter's brackets."""
    if quoted := re.match(r'\s*("[^\[]*?"|".*?\]")\s*(\s#.*)?$', line):
        return quoted[1]
    for match in re.finditer(r"(^|\s)#", line):
        before = line[: match.start()].strip()
        if "[" not in before or before.endswith(("]", "*")):
            return before.removeprefix("./")
    return line.strip().removeprefix("./")


class Quarantine:
    """An entry names a case, or a function, class, file or folder with all its cases.

    ``*`` and ``?`` are wildcards. Brackets are not, since node ids are full of them.
    An entry in double quotes has no wildcards.

    A node id is cut into its scopes: itself, its function without parameters, and each class,
    file and folder above. It is covered if a scope is in ``_names``, or matches one of
    ``_patterns``, which holds the entries with wildcards, compiled and keyed by name.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._names = {entry.name for entry in entries}
        patterns = {
            entry.name
            for entry in entries
            if not entry.is_quoted and re.search(r"[*?]", entry.text)
        }
        self._patterns = {
            name: re.compile(translate(name.replace("[", "[[]"))) for name in patterns
        }

    def covers(self, nodeid: str) -> bool:
        return any(True for _ in self._matches(nodeid))

    def unmatched(self, nodeids: Iterable[str]) -> list[Entry]:
        used = {name for nodeid in nodeids for name in self._matches(nodeid)}
        return [entry for entry in self._entries if entry.name not in used]

    def _matches(self, nodeid: str) -> Iterator[str]:
        path, separator, name = nodeid.partition("::")
        function = path + separator + name.partition("[")[0]
        parents = [function[: border.start()] for border in re.finditer(r"/|::", function)]
        scopes = [nodeid, function, *parents]
        yield from self._names.intersection(scopes)
        for entry_name, pattern in self._patterns.items():
            if any(map(pattern.match, scopes)):
                yield entry_name
