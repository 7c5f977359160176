"""``--ci-resume``: which earlier run this one may go on from, and what it takes over."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from ..devices.pool import Pool
from ..protocol.messages import Resumed
from ..results.ci_job import CiJob, changed_names
from ..results.csv.table import Spelling
from ..results.journal.lines import journal_path
from ..results.records import Case, Inputs, Run
from ..results.result_file import read_result_file
from ..util.errors import CiResultsError
from .code import TooManyFiles, first_changed_since

# Where no CI system names the run, only age tells last night's job from tonight's.
HOURS_UNTIL_STALE = 20

# None is for a run that was killed.
_STATUSES_WITHOUT_FAILURE = (
    None,
    pytest.ExitCode.OK,
    pytest.ExitCode.INTERRUPTED,
    pytest.ExitCode.USAGE_ERROR,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class NotResumable(Exception):
    """Its text completes "the results are ..."."""


class Resumption:
    """An earlier run that this one goes on from.

    Workers leave out the cases that ``done`` has good rows for. Once they have told what they have
    selected, ``inheritance`` gives the rows that the new run begins with.

    Attributes:
        cases: How many cases the earlier run has begun.
        done: For each node id with a row, how many good rows it has.
    """

    def __init__(self, earlier: Run, utc_offset: int, has_other_devices: bool) -> None:
        self.earlier = earlier
        why = "the run was killed before this case ended"
        cases = list(earlier.cases)
        for start in earlier.running:
            cases.append(start.cut_short(earlier.last_heard, earlier.utc_offset, why))
        self._cases = [
            replace(case, utc_offset=utc_offset)
            for case in sorted(cases, key=lambda case: case.sequence)
        ]
        self.cases = sum(1 for case in cases if case.name)
        self.done = _good_rows(cases, has_other_devices)

    def inheritance(
        self, selection: Resumed | None, uncollected: Container[str], had_errors: bool
    ) -> Run:
        """What the new run begins with: rows, and cases that wait for another attempt.

        A row whose case is no longer selected goes, as it would without resuming. But a collection
        that failed or never ended says nothing of what is selected.
        """
        done = set(selection.done if selection else ())
        again = set(selection.again if selection else ())
        keeps_all = selection is None or had_errors
        kept = [
            case
            for case in self._cases
            if case.test in done or case.test in again or (keeps_all and case.name)
        ]
        kept = [case for case in kept if case.test not in uncollected]
        numbered: list[Case] = [replace(case, sequence=number) for number, case in enumerate(kept)]
        return replace(
            self.earlier,
            cases=tuple(case for case in numbered if case.test not in again),
            running=tuple(case.reopened() for case in numbered if case.test in again),
            resumes=(*self.earlier.resumes, self.earlier.id),
        )


def _good_rows(cases: Sequence[Case], has_other_devices: bool) -> dict[str, int]:
    # A fixture that failed in its teardown can do so again only with all the cases of its scope.
    broken_scopes = tuple(
        key.partition("[")[0].rpartition("::")[0]
        for case in cases
        if case.fails_gate
        for key in case.attempts[-1].shared_teardowns
    )
    # Two cases can share an id, so a failure voids all rows of that id.
    failed = {case.test for case in cases if case.failed}
    good = dict.fromkeys((case.test for case in cases), 0)
    for case in cases:
        # With another number of devices, a case that gave up before may have a verdict now.
        may_go_further = has_other_devices and case.result in ("skip", "xfail")
        if not (case.test in failed or case.test.startswith(broken_scopes) or may_go_further):
            good[case.test] += 1
    return good


def earlier_run(csv_path: Path) -> Run | None:
    """The one run that has rows in the file, or None if none has. Raises NotResumable."""
    if not (csv_path.is_file() and csv_path.stat().st_size):
        return None
    if not journal_path(csv_path).exists():
        raise NotResumable("without their journal")
    try:
        file = read_result_file(csv_path, Spelling())
    except CiResultsError as error:
        raise NotResumable(f"unreadable ({error})") from error
    for finding in file.findings:
        if finding.kind == "foreign-journal":
            raise NotResumable("not those that the journal beside them tells of")
        if finding.is_damage and finding.kind not in ("torn", "bad-run"):
            raise NotResumable(f"damaged ({finding})")
    if file.bare:
        raise NotResumable("without their journal")
    runs = [run for run in file.runs if run.cases or run.running]
    if len(runs) > 1:
        raise NotResumable("of several pytest calls")
    return runs[0] if runs else None


def resumption_of(
    earlier: Run, run: Run, shard: tuple[int, int] | None, rootdir: Path, pool: Pool | None
) -> Resumption:
    """``pool`` is this host's, or None if all workers are remote. Raises NotResumable."""
    platforms = {host.platform for host in earlier.hosts}
    if pool and platforms and pool.platform not in platforms:
        raise NotResumable(f"of another platform ({', '.join(sorted(platforms))})")
    if difference := next(_differences(earlier, run, shard, rootdir), None):
        raise NotResumable(difference)
    has_other_devices = pool is not None and all(
        len(host.devices) != len(pool.ids) for host in earlier.hosts
    )
    return Resumption(earlier, run.utc_offset, has_other_devices)


def _differences(
    earlier: Run, run: Run, shard: tuple[int, int] | None, rootdir: Path
) -> Iterator[str]:
    """A run goes on only from the same job, and only if nothing has changed that could change a
    row. The first of these reasons is told.
    """
    if earlier.inputs is None:
        yield "of a release that did not record the options of a run"
    yield from CiJob.of(earlier).differences(CiJob.of(run))
    if earlier.shard is None:
        if shard is not None:
            yield "of another shard (none)"
    elif (earlier.shard.part, earlier.shard.parts) != shard:
        yield f"of another shard ({earlier.shard.part}/{earlier.shard.parts})"
    if any(earlier.ci.get(key) != run.ci.get(key) for key in ("provider", "repository", "run_id")):
        yield "of another CI run or job"
    if earlier.command[:1] != run.command[:1]:
        yield f"of a run under {' '.join(earlier.command[:1])}"
    yield from _other_code(earlier, run, rootdir)
    if _failed_by_itself(earlier):
        yield f"of a run that failed outside any case (exit status {earlier.exit_status})"
    if "run_id" not in run.ci:
        yield from _signs_of_another_job(earlier, run)
    if earlier.inputs and run.inputs:
        yield from _other_inputs(earlier.inputs, run.inputs)


def _signs_of_another_job(earlier: Run, run: Run) -> Iterator[str]:
    """For where no CI system names the run."""
    in_ci = bool(os.environ.get("CI"))
    if in_ci and earlier.exit_status == 0:
        yield "of a run that has passed, and this CI does not tell whether it was this one"
    first_start = min([earlier.start, *(case.start for case in earlier.cases)])
    hours = (run.start - first_start) / 3600
    reached_its_end = earlier.exit_status in (0, 1) and not earlier.unreached
    if hours > HOURS_UNTIL_STALE and (reached_its_end or in_ci):
        yield f"{hours:.0f} hours old"


def _other_inputs(earlier: Inputs, own: Inputs) -> Iterator[str]:
    advice = "if that changes no result, name it in --ci-job-ignore"
    if names := changed_names(earlier.selection, own.selection):
        yield f"of other options ({names})"
    if names := changed_names(earlier.packages, own.packages):
        yield f"of other packages ({names}); {advice}"
    if names := changed_names(earlier.variables, own.variables):
        yield f"of other environment variables ({names}); {advice}"


def _failed_by_itself(run: Run) -> bool:
    """As by a crash at exit, or a check of the whole session, which a partial run would hide."""
    if run.exit_status in _STATUSES_WITHOUT_FAILURE:
        return False
    died_of_signal = (run.exit_status or 0) < 0
    is_explained = run.unreached or any(case.fails_gate for case in run.cases)
    return died_of_signal or not is_explained


def _other_code(earlier: Run, run: Run, rootdir: Path) -> Iterator[str]:
    if earlier.ci.get("sha") != run.ci.get("sha"):
        yield f"of another commit ({earlier.ci.get('sha', 'unknown')[:12]})"
    elif earlier.code and run.code:
        if earlier.code.commit != run.code.commit:
            yield f"of another commit ({earlier.code.commit[:12]})"
        elif earlier.code.changes != run.code.changes:
            yield "of other uncommitted changes"
    elif "sha" not in run.ci or any(code and code.changes for code in (earlier.code, run.code)):
        try:
            if changed := first_changed_since(earlier.start, rootdir):
                yield f"older than {changed.relative_to(rootdir)}"
        except TooManyFiles:
            yield (
                "of code that cannot be compared, "
                "as the rootdir is too large and git does not know it"
            )
