"""Recognising any of our files, and holding it to its schema and to itself."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..util.errors import CiResultsError
from ..util.reading import JsonFile, PlacedError, collector_paused, read_start, read_text
from ..util.schemas import load_schema
from ..watchpoints import files as goldens
from ..watchpoints.evaluate.settings_file import read_settings
from ..watchpoints.folders import lists_tensors
from .csv import grid
from .csv.cells import DateOrder, DecimalMark
from .csv.table import AmbiguousFile, Spelling
from .findings import Finding, Findings
from .journal import lines as journal
from .journal.reader import read_journal
from .load import Paths, walk
from .records import Run
from .result_file import describe_unfinished, read_result_file, report_unfinished

Kind = Literal["results", "journal", "golden", "summary", "watchpoints", "timings", "trends"]

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".expected")
_SIGNS: tuple[tuple[Kind, str], ...] = (
    ("journal", r'\s*\{[^\n]*"event"\s*:'),
    ("golden", r'\s*\{\s*"golden"'),
    ("golden", r'\s*\[\s*(\]\s*$|\{\s*"(watchpoint_hit|name"))'),
    ("watchpoints", r'\s*\{.*"watchpoints"\s*:'),
    ("timings", r'\s*\{.*"env_types"\s*:'),
    ("trends", r'\s*\{.*"legs"\s*:\s*\[\s*\{\s*"name"[^{]*"runs"\s*:'),
    ("summary", r'\s*\{.*"(wall_seconds|counts|legs)"\s*:'),
)


@dataclass(frozen=True)
class Validation:
    path: Path
    kind: Kind
    findings: tuple[Finding, ...]
    """For a CSV, also those of the journal beside it."""

    @property
    def valid(self) -> bool:
        """Warnings leave a file valid."""
        return all(finding.severity != "error" for finding in self.findings)


def validate(
    paths: Paths,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    encoding: str | None = None,
) -> list[Validation]:
    """Check files, or all that are recognised in folders."""
    found = {os.path.realpath(path): (path, named) for path, named in walk(paths, _SUFFIXES)}
    kinds = {}
    for path, named in found.values():
        if kind := _recognise(path, named):
            kinds[path] = kind
    beside_a_csv = {
        os.path.realpath(journal.journal_path(path))
        for path, kind in kinds.items()
        if kind == "results"
    }
    if not kinds:
        raise CiResultsError("found no result CSV, journal, golden or summary; check the paths")
    with collector_paused():
        return [
            Validation(path, kind, _check(path, kind, Spelling(date_order, decimal_mark, encoding)))
            for path, kind in kinds.items()
            if os.path.realpath(path) not in beside_a_csv
        ]


def _recognise(path: Path, named: bool) -> Kind | None:
    """By its name if that is ours, so that a damaged file is not passed over. Else by content."""
    if path.name.endswith(journal.SUFFIX):
        return "journal"
    if path.name.endswith(("_expected.json", "_actual.json", ".expected")):
        return None if lists_tensors(path) and not named else "golden"
    try:
        start = read_start(path, grid.MAX_BYTES, grid.HEADER_SEARCH_BYTES)
        for kind, sign in _SIGNS:
            if re.match(sign, start, re.DOTALL):
                return kind
        if goldens.is_text_form(start) or (named and start.lstrip().startswith("[")):
            return "golden"
        grid.find_header(path)
    except PlacedError as error:
        is_damaged = (
            isinstance(error, (grid.BadHeader, grid.LostHeader)) and path.suffix.lower() != ".json"
        )
        if is_damaged or journal.journal_path(path).exists():
            return "results"
        if not named:
            return None
        raise CiResultsError(
            f"{path} is no result CSV, journal, golden or summary ({error.cause})"
        ) from error
    return "results"


def _check(path: Path, kind: Kind, spelling: Spelling) -> tuple[Finding, ...]:
    findings = Findings(path)
    about_journal = Findings(journal.journal_path(path))
    try:
        if kind == "results":
            file = read_result_file(path, spelling, strictly=True)
            _report_unreached(file.runs, about_journal)
            return (*file.findings, *about_journal.folded())
        if kind == "journal":
            _check_journal(path, findings)
        elif kind == "golden":
            goldens.load_hits(path)
        elif kind == "watchpoints":
            read_settings(path)
        else:
            _check_json(path, kind, findings)
    except AmbiguousFile:
        raise
    except PlacedError as error:
        about = findings if error.path == path else about_journal
        about.add("error", "unreadable", error.line or 1, error.column or 1, error.cause)
    return (*findings.folded(), *about_journal.folded())


def _check_journal(path: Path, findings: Findings) -> None:
    numbered = read_journal(path, findings)
    report_unfinished(numbered, findings)
    _report_unreached([run for _, run in numbered], findings)
    csv_path = journal.csv_path_of(path)
    if not csv_path.exists():
        findings.add("warning", "no-csv", 1, 1, f"its CSV, {csv_path.name}, is missing")


def _report_unreached(runs: Iterable[Run], findings: Findings) -> None:
    """Such files are sound, and still fail the gate."""
    for run in runs:
        if run.unreached:
            findings.add("warning", "unreached", 1, 1, describe_unfinished(run))


def _check_json(path: Path, kind: Kind, findings: Findings) -> None:
    from jsonschema import Draft202012Validator

    document = JsonFile(path, read_text(path, goldens.MAX_BYTES))
    # Finding a place is slow, and only the first fault against each rule is shown.
    first_places: dict[str, tuple[int, int]] = {}
    for error in Draft202012Validator(load_schema(kind)).iter_errors(document.value):
        rule = "/".join(map(str, error.absolute_schema_path))
        if error.validator == "required":  # each missing key is a fault of its own
            rule += error.message
        if rule not in first_places:
            first_places[rule] = document.place(error.absolute_path)
        line, column = first_places[rule]
        findings.add("error", rule, line, column, f"{error.json_path}: {error.message[:200]}")
