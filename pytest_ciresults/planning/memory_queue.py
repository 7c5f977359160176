"""The cases that wait for memory on a shared device, in the order in which they should get it."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby, islice

from .batches import Batch, batches_of, needed_everywhere
from .costs import Costs
from .device_memory import ALL, Demand
from .jobs import Device, Job, NextAttempt

MARGIN = 1.1  # on a measured peak
SEARCH_DEPTH = 48  # how many entries of one bucket are tried for a gap
BUCKETS_PER_DOUBLING = 4  # so the needs in one bucket are within a fifth of each other


def need_of(job: Job, size: int) -> int:
    """The bytes to reserve for a case on a device of ``size`` bytes."""
    if job.group is not None and job.needs_device:
        # If it ran out of memory beside others, it could not run again without its group.
        return ALL
    if job.memory is None:
        if not job.needs_device:
            return 0
        return ALL if job.peak is None else int(job.peak * MARGIN)
    declared = job.memory.of(size)
    # A declared figure stands until the case is seen to pass it.
    if job.peak and job.peak > declared:
        return int(job.peak * MARGIN)
    return declared


def _bucket_scale(need: int) -> float:
    return BUCKETS_PER_DOUBLING * math.log2(need + 1)


@dataclass(eq=False)
class QueueEntry:
    """Cases for one worker to run in turn: one case, a group, or cases with the same fixtures."""

    cases: list[int]
    """The last goes first."""
    tied: bool
    """Whether they are a group, which is handed out whole."""
    for_cpu: bool
    """Whether they go to a worker without a device."""
    avoid: frozenset[Device] = frozenset()
    """Set for a retry: the devices on which the case has failed."""
    alone: bool = False
    """Whether the case has failed beside others, and needs an empty device."""
    sort_key: tuple[bool, int, bool, float, int] = (False, 0, False, 0.0, 0)
    """The lowest goes first."""
    demands: dict[int, Demand] = field(default_factory=dict)
    """A cache: the demand of ``next_cases``, by the size of the device."""

    @property
    def next_cases(self) -> list[int]:
        """What a worker gets at once."""
        return self.cases[::-1] if self.tied else self.cases[-1:]

    @property
    def is_retry(self) -> bool:
        return bool(self.avoid) or self.alone

    def __lt__(self, other: QueueEntry) -> bool:
        return self.sort_key < other.sort_key


class MemoryQueue:
    """The waiting cases of a run that shares devices. It takes the place of ``Backlog``.

    Retries go first. Within one rank, the cases whose need is unknown come next: each needs an
    empty device, which is cheapest before more workers have started on it. The rest follow by
    memory times seconds, largest first. With a single worker, pytest's order stays.

    The planner looks for the first entry that fits a gap. So that it need not try them all, the
    entries are kept in buckets of about equal need. The buckets that are too large are skipped,
    and of the others only the ends are tried.

    A worker that takes a case from an entry owns the rest, since it has their fixtures. An owned
    entry is in no bucket. It returns to one when its worker cannot go on with it, and an idle
    worker can split off half of it.

    Attributes:
        owned: By slot, the entry that its worker has begun.
        case_count: How many cases wait, those of owned entries included.
        urgent: Always 0, since no device is left free for a long case.
        _buckets: By whether they are for workers without a device, and by need. Each is sorted.
        _needed_everywhere: The fixtures that are no reason to keep cases together.
        _retries: By case, its latest attempt.
        _moved_to_devices: The cases that need no device, but that a worker without one cannot run.
    """

    urgent = 0

    def __init__(
        self, costs: Costs, *, workers: int, largest_size: int, places: int, has_cpu_workers: bool
    ) -> None:
        """``largest_size`` is in bytes, and ``places`` is how many cases a device runs at once."""
        self._costs = costs
        self._largest_size = largest_size
        self._places = places
        self._keeps_order = workers == 1
        self._has_cpu_workers = has_cpu_workers
        self._arrivals = count()
        self._needed_everywhere = needed_everywhere(costs, workers)
        self._buckets: defaultdict[tuple[bool, int], list[QueueEntry]] = defaultdict(list)
        self.owned: dict[int, QueueEntry] = {}
        self._retries: dict[int, NextAttempt] = {}
        self._moved_to_devices: set[int] = set()
        self.case_count = 0
        for batch in sorted(batches_of(costs, workers), key=lambda batch: min(batch.cases)):
            self.put_back(batch.cases, tied=batch.tied)

    def __bool__(self) -> bool:
        return bool(self.case_count)

    # ---- Adding cases ----

    def put_back(self, cases: list[int], *, tied: bool = False, first: bool = False) -> None:
        """``first`` has no effect, since nothing is stolen for an idle worker here."""
        if not cases:
            return
        parts = [cases] if tied else self._parts_of(cases)
        for part in parts:
            entry = QueueEntry(part[::-1], tied, for_cpu=all(map(self._is_for_cpu, part)))
            if len(part) == 1 and part[0] in self._retries:
                attempt = self._retries[part[0]]
                entry.avoid = attempt.avoid
                entry.alone = attempt.alone
            self._add(entry)

    def retry(self, attempt: NextAttempt) -> None:
        self._retries[attempt.case] = attempt
        self.put_back([attempt.case])

    def _parts_of(self, cases: list[int]) -> list[list[int]]:
        """Cases stay together only for their fixtures, and only with others of their kind."""
        jobs = self._costs.jobs
        everywhere = self._needed_everywhere
        if self._keeps_order or all(everywhere.issuperset(jobs[case].fixtures) for case in cases):
            return [[case] for case in cases]
        by_kind = groupby(sorted(cases, key=self._kind), key=self._kind)
        return [list(part) for _, part in by_kind]

    def _kind(self, case: int) -> tuple[bool, bool]:
        # A large case in an entry of small ones would hold them all up.
        is_large = need_of(self._costs.jobs[case], self._largest_size) > self._largest_size / 2
        return self._is_for_cpu(case), is_large

    def _is_for_cpu(self, case: int) -> bool:
        return (
            self._has_cpu_workers
            and not self._costs.jobs[case].needs_device
            and case not in self._moved_to_devices
        )

    def _add(self, entry: QueueEntry) -> None:
        arrival = next(self._arrivals)
        if self._keeps_order:
            entry.sort_key = (not entry.is_retry, min(entry.cases), False, 0.0, arrival)
        else:
            rank = self._costs.jobs[entry.cases[-1]].rank
            is_known = self.demand(entry, self._largest_size).need < ALL
            weight = sum(map(self._weight, entry.cases))
            entry.sort_key = (not entry.is_retry, rank, is_known, -weight, arrival)
        self.case_count += len(entry.cases)
        insort(self._bucket_of(entry), entry)

    def _weight(self, case: int) -> float:
        """Its seconds, times the part of a device that it takes."""
        job = self._costs.jobs[case]
        size = self._largest_size
        part_of_memory = min(need_of(job, size), size) / size
        # A case takes a place as well as memory, so even the smallest weighs something.
        return (job.seconds or 1.0) * max(part_of_memory, 1 / self._places)

    def _bucket_of(self, entry: QueueEntry) -> list[QueueEntry]:
        need = self.demand(entry, self._largest_size).need
        return self._buckets[entry.for_cpu, int(_bucket_scale(need))]

    def _remove_from_bucket(self, entry: QueueEntry) -> None:
        bucket = self._bucket_of(entry)
        del bucket[bisect_left(bucket, entry)]

    # ---- What waits ----

    def demand(self, entry: QueueEntry, size: int) -> Demand:
        """What the entry's next cases ask of a device of ``size`` bytes."""
        if size not in entry.demands:
            entry.demands[size] = self._new_demand(entry, size)
        return entry.demands[size]

    def _new_demand(self, entry: QueueEntry, size: int) -> Demand:
        costs = self._costs
        cases = entry.next_cases
        jobs = [costs.jobs[case] for case in cases]
        if entry.for_cpu:
            need = 0
        elif entry.alone:
            need = ALL
        else:
            need = max(need_of(job, size) for job in jobs)
        return Demand(
            need=need,
            seconds=sum(costs.in_sequence(cases, ())) if costs.has_history else math.inf,
            fixtures={costs.fixtures[fixture].key for job in jobs for fixture in job.fixtures},
            in_fresh_process=bool(entry.avoid) or any(job.is_isolated for job in jobs),
            needs_new_worker=entry.alone or (bool(entry.avoid) and need == ALL),
        )

    def declared_bytes(self, entry: QueueEntry) -> int:
        """The least size of a device that can run the entry's next cases."""
        amounts = (self._costs.jobs[case].memory for case in entry.next_cases)
        return max((amount.bytes for amount in amounts if amount), default=0)

    def unowned(self, for_cpu: bool, most_bytes: int = ALL) -> Iterator[QueueEntry]:
        """In order: the first few, and the last, of each bucket up to about ``most_bytes``."""
        last_number = _bucket_scale(max(most_bytes, 0)) + 1
        candidates = [
            _ends_of(bucket)
            for (is_for_cpu, number), bucket in self._buckets.items()
            if bucket and is_for_cpu == for_cpu and number <= last_number
        ]
        return heapq.merge(*candidates)

    def has_unowned(self, for_cpu: bool) -> bool:
        return next(self.unowned(for_cpu), None) is not None

    def owned_entries(self, for_cpu: bool) -> list[QueueEntry]:
        return [entry for entry in self.owned.values() if entry.for_cpu == for_cpu]

    def smallest_need(self) -> int:
        """Roughly, since only the first entry of each bucket is looked at."""
        entries = list(self.owned.values())
        for (for_cpu, _), bucket in self._buckets.items():
            if bucket and not for_cpu:
                entries.append(bucket[0])
        return min((self.demand(entry, self._largest_size).need for entry in entries), default=ALL)

    # ---- Handing cases out ----

    def take(self, entry: QueueEntry, slot: int) -> Batch:
        """Remove the entry's next cases. The worker in ``slot`` owns what is left of it."""
        if self.owned.get(slot) is entry:
            del self.owned[slot]
        else:
            self.disown(slot)
            self._remove_from_bucket(entry)
        cases = entry.next_cases
        del entry.cases[-len(cases) :]
        entry.demands.clear()
        self.case_count -= len(cases)
        if entry.cases:
            self.owned[slot] = entry
        return Batch(cases, 0.0, entry.tied, entry.avoid)

    def disown(self, slot: int) -> None:
        """Let any worker have the entry that the worker in ``slot`` owns."""
        if entry := self.owned.pop(slot, None):
            insort(self._bucket_of(entry), entry)

    def split_owned(self, for_cpu: bool, held: Sequence[int]) -> bool:
        """Make the later half of an owned entry an entry of its own. Returns whether it did.

        It is for an idle worker that holds the fixtures ``held``. The entry is the one that gains
        most, and none is split if that worker would end later than the owner.
        """
        gains = {entry: self._gain_of_split(entry, held) for entry in self.owned_entries(for_cpu)}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or gains[best] < 0:
            return False
        half = _later_half(best)
        del best.cases[: len(half)]
        self.case_count -= len(half)
        self.owned = {slot: entry for slot, entry in self.owned.items() if entry.cases}
        self._add(QueueEntry(half, tied=False, for_cpu=for_cpu))
        return True

    def _gain_of_split(self, entry: QueueEntry, held: Sequence[int]) -> float:
        costs = self._costs
        half = _later_half(entry)
        whole = sum((costs.jobs[case].seconds or 0.0) + costs.typical for case in entry.cases)
        return whole - sum(costs.in_sequence(reversed(half), held)) - len(half) * costs.typical

    def move_to_devices(self, cases: Iterable[int] | None) -> None:
        """The workers without a device cannot run these cases, or with None any."""
        for slot, entry in list(self.owned.items()):
            if entry.for_cpu:
                self.disown(slot)
        entries = []
        for (for_cpu, _), bucket in self._buckets.items():
            if for_cpu:
                entries += bucket
        if cases is None:
            self._has_cpu_workers = False
        else:
            moved = set(cases)
            self._moved_to_devices.update(moved)
            entries = [entry for entry in entries if not moved.isdisjoint(entry.cases)]
        for entry in entries:
            self._remove_from_bucket(entry)
            self.case_count -= len(entry.cases)
            self._add(QueueEntry(entry.cases, entry.tied, for_cpu=False, avoid=entry.avoid))


def _later_half(entry: QueueEntry) -> list[int]:
    return entry.cases[: (len(entry.cases) + 1) // 2]


def _ends_of(bucket: list[QueueEntry]) -> Iterator[QueueEntry]:
    """The last entry is the lightest, so it is the likeliest to be over before an opening."""
    yield from islice(bucket, SEARCH_DEPTH)
    if len(bucket) > SEARCH_DEPTH:
        yield bucket[-1]
