"""From paths to legs: finding result files, counting each run once, and grouping by label."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Union

from ..util.errors import CiResultsError
from ..util.reading import PlacedError, collector_paused
from .csv.cells import DateOrder, DecimalMark
from .csv.grid import LostHeader, NotAResultFile
from .csv.table import Spelling
from .findings import Finding, Severity
from .journal import lines as journal
from .records import Case, Run
from .result_file import ResultFile, identity, read_result_file

AnyPath = Union[str, "os.PathLike[str]"]
Paths = Union[AnyPath, Iterable[AnyPath]]


@dataclass(frozen=True)
class Leg:
    """The runs of one ``--ci-label``, or what has no label in one file."""

    name: str
    cases: tuple[Case, ...]
    runs: tuple[Run, ...]
    """Empty for a bare CSV."""
    is_damaged: bool = False
    """Whether its bare rows are from a file that is not whole, or whose run was bad."""

    @property
    def bare(self) -> list[Case]:
        """The cases that no journal tells of."""
        is_all_told = len(self.cases) == sum(len(run.cases) for run in self.runs)
        return [] if is_all_told else [case for case in self.cases if case.utc_offset is None]


@dataclass(frozen=True)
class Results:
    legs: tuple[Leg, ...]
    findings: tuple[Finding, ...]
    """What was noticed while reading. An error among them means that the results are not whole."""
    notes: tuple[str, ...] = ()
    """What has been left out on purpose."""

    @property
    def cases(self) -> list[Case]:
        return [case for leg in self.legs for case in leg.cases]


def load_results(
    paths: Paths,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    encoding: str | None = None,
) -> Results:
    """Read result CSVs, or folders of them, with the journals beside them."""
    return as_results(read_files(paths, Spelling(date_order, decimal_mark, encoding)))


def as_results(files: Sequence[ResultFile]) -> Results:
    cases: defaultdict[str, list[Case]] = defaultdict(list)
    runs: defaultdict[str, list[Run]] = defaultdict(list)
    damaged = set()
    for file, file_name in zip(files, file_names(files)):
        if file.bare or (file.is_a_leg and not file.runs):
            cases[file_name] += file.bare
            if any(finding.is_damage for finding in file.findings):
                damaged.add(file_name)
        for run in file.runs:
            cases[run.label or file_name] += run.cases
            runs[run.label or file_name].append(run)
    legs = tuple(
        Leg(name, tuple(own), tuple(runs[name]), name in damaged) for name, own in cases.items()
    )
    return Results(legs, tuple(finding for file in files for finding in file.findings))


def file_names(files: Sequence[ResultFile]) -> list[str]:
    """Each file's name, with as many folders as tell it from the others."""
    parts = [Path(os.path.abspath(file.path)).parts for file in files]
    if len(set(parts)) < len(parts):  # `link/../a.csv` need not be `a.csv`
        parts = [Path(os.path.realpath(file.path)).parts for file in files]
    depths = [1] * len(parts)
    while True:
        names = ["/".join(own[-depth:]) for own, depth in zip(parts, depths)]
        times = Counter(names)
        if len(times) == len(names):
            return names
        for index, name in enumerate(names):
            if times[name] > 1:
                depths[index] += 1


def read_files(paths: Paths, spelling: Spelling) -> list[ResultFile]:
    with collector_paused():
        files = [_read_file(path, named, spelling) for path, named in find_csvs(paths)]
        return _each_bare_file_once(_each_run_once(files))


def _read_file(path: Path, named: bool, spelling: Spelling) -> ResultFile:
    journal_path = journal.journal_path(path)
    if not named and not path.exists():
        lost = Finding(journal_path, 1, 1, "error", "no-csv", f"its CSV, {path.name}, is missing")
        return ResultFile(path, runs=(), bare=(), findings=(lost,))
    try:
        file = read_result_file(path, spelling)
    except NotAResultFile as error:
        if named or journal_path.exists():
            raise
        # Artifact folders hold other CSVs too.
        severity: Severity = "error" if isinstance(error, LostHeader) else "warning"
        skipped = Finding(path, 1, 1, severity, "skipped", f"skipped; {error.cause}")
        return ResultFile(path, runs=(), bare=(), findings=(skipped,), is_a_leg=False)
    if not file.is_complete:
        errors = (finding for finding in file.findings if finding.severity == "error")
        first = next(finding for finding in errors if finding.kind != "torn")
        cause = f"{first.message}. `ciresults validate` lists all faults"
        raise PlacedError(path, cause, first.line, first.column)
    return file


def _each_run_once(files: list[ResultFile]) -> list[ResultFile]:
    """Keep the fullest copy of each run, and no run that another has resumed.

    A merged file may lie beside its inputs, and a copy of a run beside a later one.
    """
    best: dict[str, Run] = {}
    for run in (run for file in files for run in file.runs):
        if run.id not in best or _progress(run) > _progress(best[run.id]):
            best[run.id] = run
    resumed = {earlier for run in best.values() for earlier in run.resumes}
    kept = []
    for file in files:
        own = tuple(run for run in file.runs if best[run.id] is run and run.id not in resumed)
        kept.append(replace(file, runs=own, is_a_leg=file.is_a_leg and len(own) == len(file.runs)))
    return kept


def _progress(run: Run) -> tuple[int, float]:
    return len(run.cases), run.end or 0


def _each_bare_file_once(files: list[ResultFile]) -> list[ResultFile]:
    """Bare rows have no run id. A file that holds all of another's is a copy or a merge of it."""
    smallest_first = sorted((file for file in files if file.bare), key=lambda file: len(file.bare))
    if len(smallest_first) < 2:
        return files
    seen: list[Counter[Hashable]] = []
    trimmed = {}
    for file in smallest_first:
        rows = Counter(map(identity, file.bare))
        for other in seen:
            if all(rows[key] >= count for key, count in other.items()):
                rows -= other
        if rows:
            seen.append(rows)
        if sum(rows.values()) < len(file.bare):
            trimmed[file.path] = replace(
                file, bare=tuple(_only(rows.copy(), file.bare)), is_a_leg=False
            )
    return [trimmed.get(file.path, file) for file in files]


def _only(wanted: Counter[Hashable], rows: Iterable[Case]) -> Iterator[Case]:
    for row in rows:
        key = identity(row)
        if wanted[key]:
            wanted[key] -= 1
            yield row


def find_csvs(paths: Paths) -> list[tuple[Path, bool]]:
    """Each CSV once, and whether it was named rather than found. A journal stands for its CSV."""
    found = {}
    for path, named in walk(paths, (".csv", ".tsv", journal.SUFFIX)):
        path = journal.csv_path_of(path) if path.name.endswith(journal.SUFFIX) else path
        key = os.path.realpath(path)
        if key not in found or named:
            found[key] = (path, named)
    return list(found.values())


def as_paths(paths: Paths) -> Iterator[Path]:
    return map(Path, [paths] if isinstance(paths, (str, os.PathLike)) else paths)


def walk(paths: Paths, suffixes: tuple[str, ...]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named rather than found in a folder."""
    visited = set()
    for path in as_paths(paths):
        if not os.path.exists(path):
            raise CiResultsError(f"{path} does not exist; check the path")
        if not path.is_dir():
            yield path, True
            continue
        for folder, subfolders, names in os.walk(path, onerror=_refuse, followlinks=True):
            real = os.path.realpath(folder)
            if real in visited:  # a link may lead in a circle
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(suffixes) and not name.startswith("."):
                    yield Path(folder, name), False


def _refuse(error: OSError) -> None:
    raise CiResultsError(
        f"cannot list {error.filename}: {error.strerror}; it may hold results, so make it readable"
    )
