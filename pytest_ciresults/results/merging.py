"""Joining result files, with their journals."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..atomic import replacing
from ..errors import CiResultsError
from ..reading import collector_paused
from .cells import DateOrder, DecimalMark
from .findings import Finding
from .grid import NotAResultFile, find_header
from .journal import JournalLines, journal_path
from .journal_file import numbered_lines
from .layout import HEADER, format_row
from .legs import AnyPath, Paths, file_names, read_files
from .result_file import ResultFile, identity
from .table import Spelling
from .timeline import Timeline


def merge_results(
    paths: Paths, output: AnyPath, *, date_order: DateOrder | None = None, decimal_mark: DecimalMark | None = None
) -> list[Finding]:
    """Write all rows to ``output``, renumbered by start time. Returns what was noticed while reading.

    ``output`` may be among ``paths``. If this fails, it is left as it was.
    """
    target = Path(output)
    _refuse_to_destroy(target)
    files = _without_what_output_has(read_files(paths, Spelling(date_order, decimal_mark)), target)
    if not any(file.path.exists() for file in files):
        raise CiResultsError("there is no result file to merge; check the paths")
    runs = [run for file in files for run in file.runs]
    timeline = Timeline(runs)
    cases = [case for file in files for case in sorted(file.cases, key=lambda case: case.sequence)]
    with collector_paused(), ExitStack() as drafts:  # both are written in full before either is replaced
        cases.sort(key=timeline.start)
        csv = drafts.enter_context(replacing(target))
        csv.write(HEADER.encode())
        csv.writelines(format_row(case, number).encode() for number, case in enumerate(cases))
        csv.flush()
        if runs:
            drafts.enter_context(replacing(journal_path(target))).writelines(map(str.encode, _joined_journal(files)))
    if not runs:
        journal_path(target).unlink(missing_ok=True)
    return [finding for file in files for finding in file.findings]


def _refuse_to_destroy(target: Path) -> None:
    try:
        if target.is_file() and target.stat().st_size:
            find_header(target)
    except NotAResultFile as error:
        raise CiResultsError(
            f"{target} is not a result file, so it is not overwritten; give -o another path"
        ) from error


def _without_what_output_has(files: list[ResultFile], target: Path) -> list[ResultFile]:
    """Merging again into the same file must not double the bare CSVs, which have no run id to go by."""
    earlier = next((file for file in files if os.path.realpath(file.path) == os.path.realpath(target)), None)
    if earlier is None:
        return files
    known = Counter(map(identity, earlier.bare))
    kept = []
    for file in files:
        own = Counter(map(identity, file.bare)) if file is not earlier else None
        if own and not own - known:
            known, file = known - own, replace(file, bare=())
        kept.append(file)
    return kept


def _joined_journal(files: Sequence[ResultFile]) -> Iterator[str]:
    """The runs' own lines, so that keys from a later release survive."""
    for file, name in zip(files, file_names(files)):
        wanted = {run.id for run in file.runs}
        for _, text in numbered_lines(journal_path(file.path)) if wanted else ():
            try:
                line = json.loads(text)
                if line["run"] not in wanted or line["event"] == "foreign":
                    continue
                if line["event"] == "run" and not line["label"]:  # or its leg would lose its name
                    text = json.dumps({**line, "label": name}, separators=(",", ":"))
            except (ValueError, LookupError, TypeError, RecursionError):
                continue  # it is among the findings
            yield text.rstrip() + "\n"
    if foreign := sum(len(file.bare) for file in files):
        yield JournalLines(next(run.id for file in files for run in file.runs)).foreign(foreign)
