"""Joining result files, with their journals."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..util.atomic import replacing, write_errors
from ..util.errors import CiResultsError
from ..util.reading import collector_paused, lines_of_json
from .csv.cells import DateOrder, DecimalMark
from .csv.grid import is_result_file
from .csv.layout import HEADER, format_row
from .csv.run_row import run_row_of
from .csv.table import Spelling
from .findings import Finding
from .journal.lines import JournalLines, journal_path
from .journal.reader import MAX_BYTES
from .load import AnyPath, Paths, file_names, read_files
from .records import Run
from .result_file import ResultFile
from .timeline import Timeline


def merge_results(
    paths: Paths,
    output: AnyPath,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    encoding: str | None = None,
) -> list[Finding]:
    """Write all rows to ``output``, renumbered by start time. Returns the findings of reading.

    ``output`` may be among ``paths``. If this fails, it is left as it was.
    """
    target = Path(output)
    files = read_files(paths, Spelling(date_order, decimal_mark, encoding))
    is_empty = target.is_file() and not target.stat().st_size
    if is_empty and not journal_path(target).exists():  # as from mktemp
        files = [file for file in files if os.path.realpath(file.path) != os.path.realpath(target)]
    _refuse_to_destroy(target, files)
    if not any(file.is_a_leg and file.path.exists() for file in files):
        raise CiResultsError("there is no result file to merge; check the paths")
    runs = [run for file in files for run in file.runs]
    timeline = Timeline(runs)
    cases = [case for file in files for case in sorted(file.cases, key=lambda case: case.sequence)]
    cases.sort(key=timeline.start)
    first_start = timeline.start(cases[0]) if cases else 0.0
    stand_ins = list(_stand_ins(files, first_start, timeline.utc_offset))
    # Both are written in full before either is replaced.
    with write_errors(target), collector_paused(), ExitStack() as drafts:
        csv = drafts.enter_context(replacing(target))
        csv.write(HEADER.encode())
        csv.writelines(format_row(case, number).encode() for number, case in enumerate(cases))
        sequence = len(cases)
        for run in (*runs, *stand_ins):
            if row := run_row_of(run, sequence):
                csv.write(row.encode())
                sequence += 1
        csv.flush()
        if runs or stand_ins:
            journal = drafts.enter_context(replacing(journal_path(target)))
            journal.writelines(map(str.encode, _joined_journal(files, stand_ins, target.parent)))
    if not (runs or stand_ins):
        journal_path(target).unlink(missing_ok=True)
    return [finding for file in files for finding in file.findings]


def _refuse_to_destroy(target: Path, files: Sequence[ResultFile]) -> None:
    if target.is_file() and target.stat().st_size and not is_result_file(target):
        raise CiResultsError(
            f"{target} is not a result file, so it is not overwritten; give -o another path"
        )
    for file in files:
        if os.path.realpath(file.path) == os.path.realpath(target):
            for finding in file.findings:
                if finding.is_damage and finding.kind not in ("torn", "bad-run"):
                    raise CiResultsError(
                        f"{finding}. Merging into it would lose what is left; give -o another path"
                    )


def _stand_ins(files: Sequence[ResultFile], start: float, utc_offset: int) -> Iterator[Run]:
    """An unfinished run for each damaged input, so that the output fails the gate as they do."""
    known = {run.id for file in files for run in file.runs}
    for file, name in zip(files, file_names(files)):
        run_id = hashlib.sha256(os.fsencode(name)).hexdigest()[:12]
        fails_already = run_id in known or any(run.exit_status is None for run in file.runs)
        if any(finding.is_damage for finding in file.findings) and not fails_already:
            yield Run(run_id, start, utc_offset, label=f"{name} (damaged)")


def _joined_journal(
    files: Sequence[ResultFile], stand_ins: Sequence[Run], folder: Path
) -> Iterator[str]:
    """The runs' own lines, so that keys from a later release survive."""
    for file, name in zip(files, file_names(files)):
        wanted = {run.id for run in file.runs}
        if not wanted:
            continue
        for text in lines_of_json(journal_path(file.path), MAX_BYTES):
            try:
                line = json.loads(text)
                if line["run"] not in wanted or line["event"] == "foreign":
                    continue
                if line["event"] == "run" and not line["label"]:  # or its leg would lose its name
                    text = json.dumps({**line, "label": name}, separators=(",", ":"))
                elif '"logs"' in text:
                    moved = _with_logs_from(folder, line, file.path.parent)
                    text = json.dumps(moved, separators=(",", ":"))
            except (ValueError, LookupError, TypeError, RecursionError):
                continue  # it is among the findings
            yield text.rstrip() + "\n"
    yield from (JournalLines(run.id).run(run) for run in stand_ins)
    if foreign := sum(len(file.bare) for file in files):
        runs = [*stand_ins, *(run for file in files for run in file.runs)]
        yield JournalLines(runs[0].id).foreign(foreign)


def _with_logs_from(folder: Path, line: dict[str, Any], source: Path) -> dict[str, Any]:
    """The paths of logs start at the folder of their result file."""
    for holder in (line, *line.get("attempts", ())):
        if "logs" in holder:
            holder["logs"] = [os.path.relpath(source / log, folder) for log in holder["logs"]]
    return line
