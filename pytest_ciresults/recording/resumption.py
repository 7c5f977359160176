"""``--ci-resume``: which earlier run this one may go on from, and what it takes over."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from ..protocol.messages import Resumed
from ..results.findings import Findings
from ..results.journal.lines import journal_path
from ..results.journal.reader import read_journal
from ..results.records import Case, Run
from ..util.errors import CiResultsError
from .code import TooManyFiles, first_changed_since

# Where no CI system names the run, only age tells last night's job from tonight's.
HOURS_UNTIL_STALE = 20


class NotResumable(Exception):
    """Its text completes "the results are ..."."""


class Resumption:
    """The journal alone is read, since a kill may have come between a line of it and the row."""

    def __init__(self, earlier: Run, utc_offset: int) -> None:
        self.earlier = earlier
        time, why = earlier.last_heard, "the run was killed before this case ended"
        cases = [*earlier.cases, *(start.cut_short(time, earlier.utc_offset, why) for start in earlier.running)]
        self._cases = [replace(case, utc_offset=utc_offset) for case in sorted(cases, key=lambda case: case.sequence)]
        good = Counter(case.test for case in cases if not case.failed)
        self.done = dict.fromkeys((case.test for case in cases), 0)
        """For each node id with a row, how many good rows it has. Two cases can share an id, so a failure voids all."""
        self.done.update({test: good[test] for test in good.keys() - {case.test for case in cases if case.failed}})

    def inheritance(self, selection: Resumed | None, uncollected: Container[str], had_errors: bool) -> Run:
        """What the new run begins with: rows, and cases that wait for another attempt.

        A row whose case is no longer selected goes, as it would without resuming. But a collection that
        failed or never ended says nothing of what is selected.
        """
        done, again = map(set, selection or ((), ()))
        keeps_all = selection is None or had_errors
        kept = [case for case in self._cases if case.test in done or case.test in again or (keeps_all and case.name)]
        kept = [case for case in kept if case.test not in uncollected]
        numbered: list[Case] = [replace(case, sequence=number) for number, case in enumerate(kept)]
        return replace(
            self.earlier,
            cases=tuple(case for case in numbered if case.test not in again),
            running=tuple(case.reopened() for case in numbered if case.test in again),
            resumes=(*self.earlier.resumes, self.earlier.id),
        )


def resumption_of(csv_path: Path, run: Run, shard: tuple[int, int] | None, rootdir: Path) -> Resumption | None:
    """None if there is nothing to go on from. Raises NotResumable."""
    if not (csv_path.is_file() and csv_path.stat().st_size):
        return None
    findings = Findings(journal := journal_path(csv_path))
    try:
        runs = [each for _, each in read_journal(journal, findings) if each.cases or each.running]
    except CiResultsError as error:
        raise NotResumable(f"without a journal that can be read ({error})") from error
    if damage := next((each for each in findings.folded() if each.kind != "torn"), None):
        raise NotResumable(f"damaged ({damage})")
    if len(runs) > 1:
        raise NotResumable("of several pytest calls")
    if runs and (difference := next(_differences(runs[0], run, shard, rootdir), None)):
        raise NotResumable(difference)
    return Resumption(runs[0], run.utc_offset) if runs else None


def _differences(earlier: Run, run: Run, shard: tuple[int, int] | None, rootdir: Path) -> Iterator[str]:
    if earlier.label != run.label:
        yield f"of another label ({earlier.label or 'none'})"
    own_shard = earlier.shard and (earlier.shard.part, earlier.shard.parts)
    if own_shard != shard:
        yield f"of another shard ({'/'.join(map(str, own_shard)) if own_shard else 'none'})"
    if any(earlier.ci.get(key) != run.ci.get(key) for key in ("provider", "repository", "run_id", "job")):
        yield "of another CI run or job"
    if earlier.rootdir != run.rootdir:
        yield f"of another rootdir ({earlier.rootdir or '.'})"
    python, own_python = (each.versions.get("python", "").rpartition(".")[0] for each in (earlier, run))
    if python != own_python:
        yield f"of another Python ({python})"
    yield from _other_code(earlier, run, rootdir)
    hours = (run.start - min([earlier.start, *(case.start for case in earlier.cases)])) / 3600
    reached_its_end = earlier.exit_status in (0, 1) and not earlier.unreached
    if "run_id" not in run.ci and hours > HOURS_UNTIL_STALE and (reached_its_end or os.environ.get("CI")):
        yield f"{hours:.0f} hours old"


def _other_code(earlier: Run, run: Run, rootdir: Path) -> Iterator[str]:
    if earlier.ci.get("sha") != run.ci.get("sha"):
        yield f"of another commit ({earlier.ci.get('sha', 'unknown')[:12]})"
    elif earlier.code and run.code:
        if earlier.code.commit != run.code.commit:
            yield f"of another commit ({earlier.code.commit[:12]})"
        elif earlier.code.changes != run.code.changes:
            yield "of other uncommitted changes"
    elif "sha" not in run.ci or any(each.code and each.code.changes for each in (earlier, run)):
        try:
            if changed := first_changed_since(earlier.start, rootdir):
                yield f"older than {changed.relative_to(rootdir)}"
        except TooManyFiles:
            yield "of code that cannot be compared, as the rootdir is too large and git does not know it"
