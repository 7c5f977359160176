"""Which cases a pinned worker may run, and which need all devices in view to have plain pytest's verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from ..planning.jobs import ALL_DEVICES, Job
from ..protocol.messages import Collected
from .executors.base import Executor
from .numbering import Identity, Numbering, identities

_View = Mapping[Identity, tuple[Optional[str], Optional[int]]]
"""The cases that a process has collected, each with the verdict of its marks and the counts in its parameters."""


_NO_CASE = Job("", 0.0)  # at the position of a case that only pinned workers have


class Merged(NamedTuple):
    collection: Collected
    """The all-devices collection, with the run's positions."""
    jobs: list[Job]
    """As they must run."""
    revised: dict[int, Job | None]
    """The cases for which the plan does not hold."""


class Widening:
    """Compares the collections of the pinned workers with that of one process that sees all devices.

    The all-devices collection says which cases the run has. A case is widened, and so runs with all devices, if

    - a pinned worker does not collect it,
    - its skip or xfail marks give another verdict there, or its parameters have other numbers or lengths,
    - it is in a group with such a case, or
    - an order or a dependency ties it to other cases, since it could not run again by itself if it skipped.

    Pinned workers may differ from each other too, as where a device's id is a parameter.

    The run may be planned from a pinned worker's collection before the other one is known. Its cases then keep
    their positions, and ``merge`` puts the cases that only exist with all devices after them.
    """

    def __init__(self, has_one_worker: bool) -> None:
        self._has_one_worker = has_one_worker
        self._unnumbered: dict[Executor, Collected] = {}
        """The workers that have collected before the plan."""
        self._views: list[_View] = []
        self._narrow: dict[Identity, int] | None = None
        """The position of each case that the plan may give to a pinned worker."""
        self._order: dict[int, int] = {}
        """After ``merge``: where each case stands in the all-devices collection."""

    @property
    def first_collection(self) -> Collected | None:
        return next(iter(self._unnumbered.values()), None)

    def accepts(self, executor: Executor, collected: Collected) -> bool:
        """Note a pinned worker's collection. False if it lacks a case that the plan may give it."""
        if self._narrow is None:
            self._unnumbered[executor] = collected
            return True
        executor.numbering = Numbering.among(collected.nodeids, self._narrow)
        return len(executor.numbering.to_run) == len(self._narrow)

    def plan(self, collection: Collected, jobs: Sequence[Job]) -> list[Job]:
        """``jobs`` are those of ``collection``. Returns them as they must run."""
        distinct: list[Collected] = []
        for each in self._unnumbered.values():
            if not any(_are_alike(each, other) for other in distinct):
                distinct.append(each)
        self._views = list(map(_view_of, distinct)) or [
            {}
        ]  # no pinned worker may have been able to start
        placed = self._place(collection, jobs)
        known = identities(collection.nodeids)
        self._narrow = {
            identity: case for case, identity in enumerate(known) if not placed[case].is_widened
        }
        workers, self._unnumbered = self._unnumbered, {}
        for executor, collected in workers.items():
            self.accepts(executor, collected)
        return placed

    def merge(self, planned: Collected, whole: Collected, jobs: Sequence[Job]) -> Merged:
        """``planned`` is the collection that ``plan`` had, and ``jobs`` are those of ``whole``, with their timings."""
        positions = {identity: case for case, identity in enumerate(identities(planned.nodeids))}
        revised: dict[int, Job | None] = dict.fromkeys(positions.values())
        placed = {}
        for own, (identity, job) in enumerate(
            zip(identities(whole.nodeids), self._place(whole, jobs))
        ):
            case = positions.setdefault(identity, len(positions))
            self._order[case] = own
            if not job.is_widened and not self._is_as_planned(identity, whole.jobs[own], planned):
                job = job.widened(job.is_isolated, keep_devices=True)
            if job.is_widened:
                revised[case] = job._replace(fixtures=())
            else:
                del revised[case]
            placed[case] = job
        cases = range(len(positions))
        collection = whole._replace(
            nodeids=[nodeid for nodeid, _ in positions],
            jobs=[
                whole.jobs[self._order[case]] if case in self._order else _NO_CASE for case in cases
            ],
            addresses={case: whole.addresses[own] for case, own in self._order.items()},
            marks={
                case: whole.marks[own] for case, own in self._order.items() if own in whole.marks
            },
        )
        return Merged(collection, [placed.get(case, _NO_CASE) for case in cases], revised)

    def _is_as_planned(self, identity: Identity, job: Job, planned: Collected) -> bool:
        """A marker's arguments may count the devices too."""
        assert self._narrow is not None
        return (
            identity in self._narrow and planned.jobs[self._narrow[identity]].devices == job.devices
        )

    def in_pytest_order(self, cases: Sequence[int]) -> Sequence[int]:
        return sorted(cases, key=self._order.__getitem__) if self._order else sorted(cases)

    def _place(self, collection: Collected, jobs: Sequence[Job]) -> list[Job]:
        if self._has_one_worker and any(
            job.shares_process for job in jobs
        ):  # it must keep pytest's whole order
            return [
                job.widened(job.is_isolated, keep_devices=not job.shares_process) for job in jobs
            ]
        own_view = _view_of(collection)
        differs = [
            job.shares_process or any(view.get(identity) != seen for view in self._views)
            for job, (identity, seen) in zip(jobs, own_view.items())
        ]
        groups = {job.group for job, own in zip(jobs, differs) if own and not job.devices} - {None}
        # Cases that an order mark puts before all others must not wait for the end of the run.
        leading = (
            jobs[0].group if jobs and jobs[0].shares_process and not jobs[0].is_isolated else None
        )
        placed = list(jobs)
        for case, job in enumerate(jobs):
            if leading is not None and job.group == leading:
                placed[case] = job._replace(devices=ALL_DEVICES, is_widened=True)
            elif differs[case] or (job.group in groups and not job.devices):
                placed[case] = job.widened(job.is_isolated, keep_devices=not job.shares_process)
        return placed


def _are_alike(one: Collected, other: Collected) -> bool:
    return (one.nodeids, one.marks, one.counts) == (other.nodeids, other.marks, other.counts)


def _view_of(collected: Collected) -> _View:
    marks, counts = collected.marks, collected.counts
    return {
        identity: (marks.get(case), counts.get(case))
        for case, identity in enumerate(identities(collected.nodeids))
    }
