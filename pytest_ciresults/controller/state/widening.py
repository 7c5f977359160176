"""Which cases a pinned worker may run, and which need all devices for plain pytest's verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Optional

from ...planning.jobs import ALL_DEVICES, Job
from ...protocol.messages import Collected

if TYPE_CHECKING:
    from .workers import Worker

Identity = tuple[str, int]
"""A node id, and which of the cases with that id is meant."""

_Traits = Mapping[Identity, tuple[Optional[str], Optional[int]]]
"""For each case of a collection: the verdict of its marks, and the counts in its parameters."""

_NO_CASE = Job("", 0.0)  # at the position of a case that only pinned workers have


def identities(nodeids: Sequence[str]) -> Iterator[Identity]:
    seen: Counter[str] = Counter()
    for nodeid in nodeids:
        yield nodeid, seen[nodeid]
        seen[nodeid] += 1


def positions_of(nodeids: Sequence[str]) -> dict[Identity, int]:
    return {identity: case for case, identity in enumerate(identities(nodeids))}


class Numbering(NamedTuple):
    """From a case's position in a worker's collection to that in the run's, and back."""

    to_run: Mapping[int, int]
    to_worker: Mapping[int, int]

    @classmethod
    def of(cls, nodeids: Sequence[str], in_run: Mapping[Identity, int]) -> Numbering:
        own_positions = positions_of(nodeids).items()
        to_run = {own: in_run[identity] for identity, own in own_positions if identity in in_run}
        return cls(to_run, {case: own for own, case in to_run.items()})


class Merged(NamedTuple):
    collection: Collected
    """The all-devices collection, with the run's positions."""
    jobs: list[Job]
    """As they must run."""
    revised: dict[int, Job | None]
    """The cases for which the plan does not hold. Those with None do not exist."""


class Widening:
    """Compares the pinned workers' collections with that of one process that sees all devices.

    The all-devices collection says which cases the run has. A case is widened, and so runs with
    all devices, if

    - a pinned worker does not collect it,
    - its skip or xfail marks give another verdict there, or its parameters have other counts,
    - it is in a group with such a case, or
    - an order or a dependency ties it to others, since it could not run again alone if it skipped.

    Pinned workers may differ from each other too, as where a device's id is a parameter.

    In a head start, the run is planned from a pinned worker's collection. Its cases then keep
    their positions, and ``merge`` puts the cases that only exist with all devices after them.
    """

    def __init__(self, has_one_worker: bool) -> None:
        self._has_one_worker = has_one_worker
        # The workers that have collected before the plan.
        self._unnumbered: dict[Worker, Collected] = {}
        self._pinned_traits: list[_Traits] = []
        # The position of each case that the plan may give to a pinned worker.
        self._narrow: dict[Identity, int] | None = None
        # After `merge`: where each case stands in the all-devices collection.
        self._order: dict[int, int] = {}

    @property
    def first_collection(self) -> Collected | None:
        return next(iter(self._unnumbered.values()), None)

    def accepts(self, worker: Worker, collected: Collected) -> bool:
        """Note a pinned worker's collection. False if it lacks a case that it might be given."""
        if self._narrow is None:
            self._unnumbered[worker] = collected
            return True
        worker.numbering = Numbering.of(collected.nodeids, self._narrow)
        return len(worker.numbering.to_run) == len(self._narrow)

    def plan(self, collection: Collected, jobs: Sequence[Job]) -> list[Job]:
        """``jobs`` are those of ``collection``. Returns them as they must run."""
        distinct: list[Collected] = []
        for collected in self._unnumbered.values():
            if not any(_are_alike(collected, other) for other in distinct):
                distinct.append(collected)
        # If no pinned worker could start, it is as if one had collected nothing.
        self._pinned_traits = list(map(_traits_of, distinct)) or [{}]
        placed = self._place(collection, jobs)
        positions = positions_of(collection.nodeids).items()
        self._narrow = {each: case for each, case in positions if not placed[case].is_widened}
        for worker, collected in self._unnumbered.items():
            self.accepts(worker, collected)
        self._unnumbered = {}
        return placed

    def merge(self, planned: Collected, whole: Collected, jobs: Sequence[Job]) -> Merged:
        """``planned`` is the collection that ``plan`` had, and ``jobs`` are those of ``whole``."""
        positions = positions_of(planned.nodeids)
        revised: dict[int, Job | None] = dict.fromkeys(positions.values())
        placed = {}
        whole_cases = zip(identities(whole.nodeids), self._place(whole, jobs))
        for own, (identity, job) in enumerate(whole_cases):
            case = positions.setdefault(identity, len(positions))
            self._order[case] = own
            if not job.is_widened and not self._is_as_planned(identity, whole.jobs[own], planned):
                job = job.widened(job.is_isolated, keep_devices=True)
            if job.is_widened:
                revised[case] = job._replace(fixtures=())
            else:
                del revised[case]
            placed[case] = job
        order = self._order
        cases = range(len(positions))
        collection = whole._replace(
            nodeids=[nodeid for nodeid, _ in positions],
            jobs=[whole.jobs[order[case]] if case in order else _NO_CASE for case in cases],
            addresses={case: whole.addresses[own] for case, own in order.items()},
            marks={case: whole.marks[own] for case, own in order.items() if own in whole.marks},
        )
        return Merged(collection, [placed.get(case, _NO_CASE) for case in cases], revised)

    def _is_as_planned(self, identity: Identity, job: Job, planned: Collected) -> bool:
        """A marker's arguments may count the devices too."""
        assert self._narrow is not None
        case = self._narrow.get(identity)
        return case is not None and planned.jobs[case].devices == job.devices

    def in_pytest_order(self, cases: Sequence[int]) -> list[int]:
        return sorted(cases, key=self._order.__getitem__) if self._order else sorted(cases)

    def _place(self, collection: Collected, jobs: Sequence[Job]) -> list[Job]:
        if self._has_one_worker and any(job.shares_process for job in jobs):
            return list(map(_widened, jobs))  # one worker must keep pytest's whole order
        differs = [
            job.shares_process or any(pinned.get(identity) != own for pinned in self._pinned_traits)
            for job, (identity, own) in zip(jobs, _traits_of(collection).items())
        ]
        groups = {job.group for job, is_apart in zip(jobs, differs) if is_apart and not job.devices}
        groups.discard(None)
        # Cases that an order mark puts before all others must not wait for the end of the run.
        leading = None
        if jobs and jobs[0].shares_process and not jobs[0].is_isolated:
            leading = jobs[0].group
        placed = list(jobs)
        for case, job in enumerate(jobs):
            if leading is not None and job.group == leading:
                placed[case] = job._replace(devices=ALL_DEVICES, is_widened=True)
            elif differs[case] or (job.group in groups and not job.devices):
                placed[case] = _widened(job)
        return placed


def _widened(job: Job) -> Job:
    return job.widened(job.is_isolated, keep_devices=not job.shares_process)


def _are_alike(one: Collected, other: Collected) -> bool:
    return (one.nodeids, one.marks, one.counts) == (other.nodeids, other.marks, other.counts)


def _traits_of(collected: Collected) -> _Traits:
    return {
        identity: (collected.marks.get(case), collected.counts.get(case))
        for identity, case in positions_of(collected.nodeids).items()
    }
