"""Letting pinned workers run cases while the all-devices collection is still under way."""

from __future__ import annotations

from collections.abc import Collection
from typing import Callable, NamedTuple

from ..compat.pytest import crash_message
from ..compat.xdist import Relayed
from ..protocol import messages
from ..util.clock import now
from .executors.base import Executor
from .workers import ExecutorEvent, Gone

Listener = Callable[[Executor, ExecutorEvent], None]

LONGEST = (
    30.0  # seconds; a kill meanwhile would lose the results, so workers then get no more cases
)
TIME_FOR_VOID_ATTEMPT = 1.0  # most skip at once, and a worker's restart takes longer


class _Heard(NamedTuple):
    executor: Executor
    event: ExecutorEvent
    time: float
    was_passed_on: bool


def cases_to_hold(narrow: messages.Collected) -> set[int]:
    """What a case writes, such as a snapshot, cannot be dropped with its attempt. So an uncertain case waits.

    The later cases of its file wait too, which keeps their order, and so does all of a group.
    """
    uncertain, jobs = set(narrow.uncertain), narrow.jobs
    held, modules = set(), set()
    for case, job in enumerate(jobs):
        if case in uncertain or job.module in modules:
            held.add(case)
            modules.add(job.module)
    groups = {jobs[case].group for case in held} - {None}
    return held.union(case for case, job in enumerate(jobs) if job.group in groups)


class HeadStart:
    """Only the all-devices collection can tell whether an attempt in a pinned worker counts.

    Until it is known, what workers say waits here, and only the planner hears what it needs to keep them busy.
    Anything unusual, such as a death or a question after a failure, waits for the planner too.

    Then the events are played to the recorder with the times at which they arrived. Those of a void attempt are left
    out: its case does not exist under plain pytest, or is widened. That is rare, as ``cases_to_hold`` names the
    likely ones. A worker may begin such a case later too, if it
    had been given the case before. Plain pytest might never run it, so neither its hang nor its crash may count.
    """

    def __init__(
        self, take_note: Listener, pass_on: Listener, fail_run: Callable[[str], None]
    ) -> None:
        """``take_note`` records an event, and ``pass_on`` tells the planner."""
        self._take_note = take_note
        self._pass_on = pass_on
        self._fail_run = fail_run
        self._waiting: list[_Heard] | None = []
        self._ends_at = now() + LONGEST
        self._void: Collection[int] = ()
        self._in_void_attempt: dict[Executor, float] = {}
        """With the time since which that is known."""

    @property
    def is_over(self) -> bool:
        return self._waiting is None

    def hear(self, executor: Executor, event: ExecutorEvent) -> None:
        """For the events of pinned warm workers."""
        if self._waiting is None:
            self._note_unless_void(executor, event)
            self._pass_on(executor, event)
            return
        is_routine = self._is_routine(event)
        self._waiting.append(_Heard(executor, event, executor.worker.heard_at, is_routine))
        if is_routine:
            self._pass_on(executor, event)

    def end(self, void: Collection[int]) -> None:
        waiting, self._waiting, self._void = self._waiting or [], None, void
        for executor, event, time, was_passed_on in waiting:
            latest, executor.worker.heard_at = executor.worker.heard_at, time
            self._note_unless_void(executor, event)
            executor.worker.heard_at = latest
            if not was_passed_on:
                self._pass_on(executor, event)

    def stuck_in_void_attempts(self) -> list[Executor]:
        return [
            each
            for each, since in self._in_void_attempt.items()
            if now() > since + TIME_FOR_VOID_ATTEMPT
        ]

    def _is_routine(self, event: ExecutorEvent) -> bool:
        if isinstance(event, messages.Ask):
            return not event.after_failure and now() < self._ends_at
        return isinstance(event, (messages.Started, messages.FixtureTimed))

    def _note_unless_void(self, executor: Executor, event: ExecutorEvent) -> None:
        if isinstance(event, messages.Started) and event.case in self._void:
            self._in_void_attempt[executor] = now()
        if executor not in self._in_void_attempt:
            self._take_note(executor, event)
        elif isinstance(event, messages.Ended):
            del self._in_void_attempt[executor]
        elif isinstance(event, Gone):
            del self._in_void_attempt[executor]
            executor.worker.leave_by = (
                0.0  # as if it had been dismissed, so that the end is no crash
            )
        elif isinstance(event, Relayed) and hasattr(
            report := event.arguments.get("report"), messages.SHARED_TEARDOWNS
        ):
            assert report
            self._fail_run(
                f"a fixture that cases had shared failed in its teardown: {crash_message(report)}"
            )
