"""What is wrong with a file, and where."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..util.text import one_line

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    path: Path
    line: int
    column: int
    """In a CSV, the number of the cell. Both count from 1."""
    severity: Severity
    kind: str
    """The same for findings that differ only in their values, such as ``sequence-gap``."""
    message: str
    count: int = 1
    """How many places in the file have it. The first one is given."""

    @property
    def is_damage(self) -> bool:
        """Whether the file itself is faulty. A sound one may tell of a run that did not finish."""
        return self.severity == "error" and self.kind != "unfinished"

    def __str__(self) -> str:
        more = f" (and {self.count - 1} more like it)" if self.count > 1 else ""
        return one_line(
            f"{self.path}:{self.line}:{self.column}: {self.severity}: {self.message}{more}"
        )


class Findings:
    """Collects the findings of one file, and folds those of one kind into the first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first: dict[str, Finding] = {}
        self._counts: dict[str, int] = {}

    def add(
        self, severity: Severity, kind: str, line: int, column: int, message: str, count: int = 1
    ) -> None:
        if kind not in self._first:
            self._first[kind] = Finding(self._path, line, column, severity, kind, message)
        self._counts[kind] = self._counts.get(kind, 0) + count

    def folded(self) -> list[Finding]:
        found = [
            replace(finding, count=self._counts[kind]) for kind, finding in self._first.items()
        ]
        return sorted(found, key=lambda finding: (finding.line, finding.column))
