"""Tell how far each run has got, and whether it is still alive.

It reads only journals, so it works from another shell while pytest runs. It exits 1 if a run has
died.
"""

from __future__ import annotations

import argparse
import time

from ...reports.formatting import duration
from ...reports.progress import Progress, progress_lines
from ...results.appending import read_runs
from ...results.journal.lines import journal_path
from ...results.liveness import State, state_of
from ...results.load import find_csvs
from ...results.records import Run
from ...util.errors import CiResultsError
from ...util.text import one_line
from ..arguments import path

EXAMPLE = "ciresults status out/results.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=path, help="a result CSV, or a folder of them"
    )


def run(arguments: argparse.Namespace) -> bool:
    now = time.time()
    states = []
    for csv_path, _ in find_csvs(arguments.paths):
        for recorded in read_runs(journal_path(csv_path)):
            state = state_of(recorded, now)
            states.append(state)
            label = f" ({recorded.label})" if recorded.label else ""
            print(one_line(f"{csv_path}{label}: {_headline(recorded, state, now)}"))
            for line in _details(recorded, state, now, str(csv_path.parent)):
                print(f"  {line}")
    if not states:
        listed = ", ".join(map(str, arguments.paths))
        raise CiResultsError(f"there is no journal in {listed}; check the path")
    return "dead" not in states


def _headline(run: Run, state: State, now: float) -> str:
    ago = f"{duration(max(now - run.last_heard, 0.0))} ago"
    if state == "finished":
        return f"finished {ago} with exit status {run.exit_status}"
    if state == "running":
        return f"running for {duration(max(now - run.start, 0.0))}"
    if state == "dead":
        return f"dead, last heard of {ago}; --ci-resume goes on from there"
    return f"not finished, last heard of {ago}; ask on the machine that runs it whether it is alive"


def _details(run: Run, state: State, now: float, folder: str) -> list[str]:
    seconds_left = None
    if state == "running" and run.pulse and run.pulse.seconds_left is not None:
        seconds_left = max(run.pulse.seconds_left - (now - run.pulse.time), 0.0)
    total = run.selected
    if total is None and state != "running":  # only a live run can still be collecting
        total = 0
    progress = Progress(
        done=sum(1 for case in run.cases if case.name),
        total=total,
        failed=sum(case.fails_gate for case in run.cases),
        seconds_left=seconds_left,
        running=[start for start in run.running if not start.is_waiting],
        is_dead=state == "dead",
    )
    as_of = run.last_heard if progress.is_dead else now
    return progress_lines(progress, as_of, folder)
