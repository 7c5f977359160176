"""The one place that says what an attempt means: its result is final, or its test runs again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...protocol.worker_config import View
from ...results import records

if TYPE_CHECKING:
    from .report import Report
    from .table import Attempt, Test

# How CUDA, HIP and PyTorch refuse a device that the process does not see.
_NO_SUCH_DEVICE = re.compile(
    r"[Ii]nvalid device (ordinal|id)|Attempting to deserialize object on \w+ device [1-9]"
)
# A case with an xfail mark may still call pytest.xfail, or fail for want of a device.
_NOT_AS_MARKED = re.compile(rf"\bXFailed\b|{_NO_SUCH_DEVICE.pattern}")
_VERDICTS = records.BROKEN | {"pass", "xpass", "xfail"}


class Decision(Enum):
    UNDECIDED = auto()
    """It is too early to tell, so the reports are held."""
    FINAL = auto()
    """pytest hears the reports, and the test gets its row."""
    PLUGIN_RERUN = auto()
    """Another plugin has asked for another attempt after a crash, and pytest hears of both."""
    RETRY = auto()
    """It has failed, and runs again in a new process, on another device if there is one."""
    ALONE = auto()
    """It has failed beside other cases, and runs again on a device of its own."""
    MORE_DEVICES = auto()
    """It has given up, and runs again with all that plain pytest would give it."""
    AFTER_GROUP = auto()
    """The same once more, after the earlier cases of its group."""


PUBLISHED = (Decision.FINAL, Decision.PLUGIN_RERUN)
"""pytest hears of these attempts alone, so ``-x``, ``--lf`` and ``--junitxml`` need no help."""
AFTER_FAILURE = (Decision.RETRY, Decision.ALONE)
AFTER_GIVING_UP = (Decision.MORE_DEVICES, Decision.AFTER_GROUP)


def decide(attempt: Attempt) -> Decision:
    """What to do about an attempt, as far as it has got. It is asked after each of its reports.

    ``FINAL`` should come as early as it is certain, since ``-x`` must hear of a failure before the
    worker asks for its next case. Any other answer is acted on only once the attempt has ended.
    """
    if attempt.is_rerun_wanted:
        return Decision.PLUGIN_RERUN
    if attempt.decision is Decision.FINAL:
        return Decision.FINAL  # pytest has heard of it
    return _after_giving_up(attempt) or _after_failure(attempt) or Decision.FINAL


def _after_giving_up(attempt: Attempt) -> Decision | None:
    """A skip that only this plugin has caused is no skip.

    A case that calls ``pytest.skip`` or ``pytest.xfail`` may have seen too few devices, or too
    little free memory. A case that fails for want of a second device has given up too.

    A case of a group may need what the earlier ones have left in its process. To run them all
    again would double the time of many suites, so it is first tried without them. That attempt
    stands if the case passes, or gives up for the same reasons.
    """
    if attempt.has_crashed or attempt.was_restarted:
        return None
    has_ended = attempt.until is not None
    in_group = attempt.test.reasons_in_group
    if in_group is not None:
        if not has_ended:
            return Decision.UNDECIDED
        if attempt.failures or list(reasons_for_giving_up(attempt)) not in ([], in_group):
            return Decision.AFTER_GROUP
        return None
    if not attempt.could_get_more:
        return None
    if not all(_lacks_a_device(attempt, failure) for failure in attempt.failures):
        return None
    if next(reasons_for_giving_up(attempt), None) is not None:
        return Decision.MORE_DEVICES if has_ended else Decision.UNDECIDED
    return None if has_ended or attempt.has_left_call else Decision.UNDECIDED


def reasons_for_giving_up(attempt: Attempt) -> Iterator[str]:
    """One for each time that the case, or a subtest of it, has given up."""
    for failure in attempt.failures:
        if _lacks_a_device(attempt, failure):
            yield failure.message
    for skip in attempt.skips:
        if skip.is_ordinary_skip:
            continue
        if skip.xfail is None:
            yield skip.message
        elif not attempt.is_marked_xfail or _NOT_AS_MARKED.search(skip.message):
            yield skip.xfail


def _lacks_a_device(attempt: Attempt, failure: Report) -> bool:
    if attempt.worker.view is not View.SOME or failure.outcome != "failed":
        return False
    return failure.when in ("setup", "call") and bool(_NO_SUCH_DEVICE.search(failure.message))


def _after_failure(attempt: Attempt) -> Decision | None:
    """Frameworks have too many ways to say that memory was short.

    So any failure beside other cases gets one attempt alone, whatever the case's retries.
    """
    if not (attempt.may_retry or attempt.may_run_alone):
        return None
    if not attempt.failures:
        is_complete = "teardown" in attempt.phases or attempt.until is not None
        return None if is_complete else Decision.UNDECIDED
    if attempt.failures[0].outcome != "failed":
        return None  # another plugin reruns it, or the quarantine has excused it
    if any(failure.shared_teardowns for failure in attempt.failures):
        return None  # alone the case would pass, and the error of the others' fixture be gone
    if attempt.may_run_alone and attempt.had_company:
        return Decision.ALONE
    return Decision.RETRY if attempt.may_retry else None


def as_published(test: Test, report: Report) -> Report:
    """A report of a final attempt, as pytest must hear it."""
    if test.started.quarantined:
        # As an xfail it is understood by -x, --lf and other reporters.
        if report.outcome == "failed" and not report.shared_teardowns:
            return replace(report, outcome="skipped", xfail="quarantined", is_excused=True)
        return report
    if report.outcome != "skipped" or report.subtest is not None:
        return report
    # A skip on another device, or in a resumed run, must not hide an earlier failure.
    failure = _open_failure(test)
    if failure is None:
        return report
    # A case that is marked xfail can still crash, or pass when it should not.
    was_marked = failure.result not in ("fail", "error") or failure.message.startswith("[XPASS")
    if report.xfail is None:
        reason = report.message
    elif was_marked:
        return report
    else:
        reason = report.xfail.removeprefix("reason: ")  # before pytest 8.3, pytest.xfail adds it
    return report.as_failure(
        f"it had failed, and its retry was skipped: {reason}\nThe failure: {failure.message}"
    )


def _open_failure(test: Test) -> records.Attempt | None:
    """The last failure in an earlier process, if the test has not passed since."""
    earlier = list(test.history)
    is_first_in_process = not test.attempts or test.attempts[0].is_first_in_process
    while earlier and not is_first_in_process:
        is_first_in_process = earlier.pop().is_first_in_process
    for past in reversed(earlier):
        if past.record.result in _VERDICTS:
            return past.record if past.record.result in records.BROKEN else None
    return None


def as_recorded(attempt: Attempt, report: Report) -> Report:
    """A report that pytest will not hear, as the journal must have it."""
    if attempt.decision in AFTER_GIVING_UP and report.has_failed:
        # A failure for want of devices, or of its group, does not make a case flaky.
        return replace(report, outcome="skipped", xfail=None, is_excused=False)
    return report
