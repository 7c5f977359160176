"""``--ci-github``: telling GitHub of this one run, from the files that it has just written."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ..reports.github import publish
from ..reports.summary import summarize_part
from ..results.load import Leg, Results, load_results
from ..results.records import Run
from ..util.errors import CiResultsError


def publish_run(csv_path: Path, run_id: str, default_name: str | None) -> None:
    """The verdict is pytest's, so a fault here is told and changes no exit status."""
    try:
        runs = [run for leg in load_results(csv_path).legs for run in leg.runs]
        own = [run for run in runs if run.id == run_id]
        if not own:
            raise CiResultsError(
                f"{csv_path} and its journal do not belong together; see `ciresults validate`"
            )
        name = own[0].label or default_name or "this run"
        # Where many calls append in one step, the last one's outputs must speak for them all.
        ended = [run for run in runs if run.exit_status is not None and run.ci == own[0].ci]
        of_this_run = summarize_part(_one_leg(name, own))
        of_the_step = summarize_part(_one_leg(name, ended))
        publish(of_this_run, sys.stdout, os.environ, of_the_step)
    except CiResultsError as error:
        print(f"ciresults: --ci-github: {error}", file=sys.stderr)


def _one_leg(name: str, runs: list[Run]) -> Results:
    cases = tuple(case for run in runs for case in run.cases)
    leg = Leg(name, cases, tuple(runs))
    return Results((leg,), ())
