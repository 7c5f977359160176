"""Who runs what next: the longest waiting case goes to the first worker that is free.

The planner knows no processes and no clocks. It is told what happened, and asked what to do.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Callable, NamedTuple

from .batches import LARGEST_BATCH, Batch, Job, batches_of, total_seconds
from .bookings import Booking, Bookings


class Lane(NamedTuple):
    """A place for one worker at a time."""

    host: int
    device: str
    takes_batches: bool = True
    """False where cases, once sent, cannot be taken back."""


class Presence(Enum):
    ABSENT = auto()
    STARTING = auto()
    WORKING = auto()
    LEAVING = auto()


@dataclass
class _Load:
    presence: Presence = Presence.ABSENT
    cases: deque[int] = field(default_factory=deque)
    """Given and not yet complete. The first may be running."""
    recallable: int = 0
    """At most this many of the last can be taken back."""
    tied: bool = False


Recall = Callable[[int, int], int]
"""(lane, wanted) -> how many of its last cases the lane's worker will now never start."""


class Planner:
    def __init__(
        self,
        jobs: Sequence[Job],
        module_seconds: Mapping[str, float],
        hosts: Sequence[Sequence[str]],
        lanes: Sequence[Lane],
        recall: Recall,
    ) -> None:
        self._jobs = jobs
        self._lanes = lanes
        self._recall = recall
        self._loads = [_Load() for _ in lanes]
        self._on_device: defaultdict[tuple[int, str], list[_Load]] = defaultdict(list)
        for lane, load in zip(lanes, self._loads):
            self._on_device[lane.host, lane.device].append(load)
        self._retired: set[tuple[int, str]] = set()
        self._closed: set[int] = set()
        self._given = 0
        self._order = count()
        self._queue = [(-batch.seconds, next(self._order), batch) for batch in batches_of(jobs, module_seconds)]
        heapq.heapify(self._queue)
        self._bookings = Bookings(jobs, hosts)
        self._begun: set[Booking] = set()
        self._hand_over_unmet()
        # A case longer than an even share of all work decides the run's length, and so cannot wait.
        share = sum((job.seconds or 0.0) * max(job.devices, 1) for job in jobs) / len(lanes)
        self._urgent = sum(batch.seconds > share for _, _, batch in self._queue)

    @property
    def finished(self) -> bool:
        return not (self._queue or self._given or self._bookings.open or self._bookings.any_waiting)

    # ---- Workers on lanes ----

    def lanes_to_start(self) -> tuple[list[int], int]:
        """The lanes that could take a worker, and how many workers would find something to do."""
        self._book()
        usable = [lane for lane in range(len(self._lanes)) if self._is_usable(lane)]
        coming = sum(self._loads[lane].presence is Presence.STARTING for lane in usable)
        work = sum(1 if batch.tied else len(batch.cases) for _, _, batch in self._queue[: len(self._lanes)])
        work += sum(load.recallable for load in self._loads)
        return [lane for lane in usable if self._loads[lane].presence is Presence.ABSENT], max(work - coming, 0)

    def started(self, lane: int) -> None:
        self._loads[lane].presence = Presence.STARTING

    def next_batch(
        self, lane: int, finishing: int | None, paces: Mapping[int, float], appetite: int = 0
    ) -> Batch | None:
        """None sends the worker away. It has dropped all that it held but the case that it is ``finishing``.

        ``paces`` has the seconds that cases are taking on lanes where they turn out not to be short.
        ``appetite`` is how many short cases are worth sending at once, even of several modules.
        """
        load = self._loads[lane]
        self.dismiss(lane, finishing)
        self._book()
        batch = self._choose(paces) if self._is_usable(lane) else None
        if batch is None:
            return None
        if not (batch.tied or self._lanes[lane].takes_batches):
            self._requeue(batch.cases[1:], first=True)
            batch = batch._replace(cases=batch.cases[:1])
        elif appetite and batch.is_short:
            batch = self._topped_up(batch, min(appetite, LARGEST_BATCH))
        load.presence, load.tied = Presence.WORKING, batch.tied
        load.recallable = len(batch.cases) if self._lanes[lane].takes_batches and not batch.tied else 0
        load.cases += batch.cases
        self._given += len(batch.cases)
        self._urgent = max(self._urgent - 1, 0)
        return batch

    def dismiss(self, lane: int, finishing: int | None) -> None:
        """The worker starts no more cases."""
        load = self._loads[lane]
        load.presence = Presence.LEAVING
        if unstarted := len(load.cases) - (finishing is not None):
            self._requeue(self._take_last(load, unstarted), load.tied)
        load.recallable = 0

    def completed(self, lane: int) -> None:
        load = self._loads[lane]
        load.cases.popleft()
        load.recallable = min(load.recallable, len(load.cases))
        self._given -= 1

    def crashed(self, lane: int) -> int | None:
        """Returns the case that died with the worker."""
        cases = self._loads[lane].cases
        victim = cases[0] if cases else None
        if cases:
            self.completed(lane)
        self.dismiss(lane, None)
        return victim

    def gone(self, lane: int) -> None:
        """The worker's process has ended, so its device is free of it."""
        self.dismiss(lane, None)
        self._loads[lane].presence = Presence.ABSENT

    def retry(self, case: int) -> None:
        if self._jobs[case].devices:
            self._bookings.add(case)
            self._hand_over_unmet()
        elif (group := self._jobs[case].group) is None:
            self._requeue([case], first=True)
        elif rest := [batch for _, _, batch in self._queue if batch.tied and self._jobs[batch.cases[0]].group == group]:
            rest[0].cases.insert(0, case)
        else:
            self._requeue([case], tied=True, first=True)

    # ---- Cases on several devices ----

    def bookings_to_start(self) -> list[Booking]:
        self._book()
        return [
            booking
            for booking in self._bookings.open
            if booking not in self._begun and all(self._is_empty(booking.host, device) for device in booking.devices)
        ]

    def booking_started(self, booking: Booking) -> None:
        self._begun.add(booking)

    def booking_gone(self, booking: Booking) -> None:
        self._begun.remove(booking)
        self._bookings.close(booking)

    # ---- Losses ----

    def retire(self, host: int, device: str) -> None:
        if (host, device) not in self._retired:
            self._retired.add((host, device))
            if device in self._bookings.healthy[host]:
                self._bookings.healthy[host].remove(device)
        for booking in list(self._bookings.open):
            if booking.host == host and device in booking.devices and booking not in self._begun:
                self._bookings.close(booking)
                self._bookings.add(booking.case)
        self._hand_over_unmet()
        self._clear_unusable_lanes()

    def close_lane(self, lane: int) -> None:
        """No worker can be started there any more."""
        self._closed.add(lane)

    # ---- Choosing ----

    def _choose(self, paces: Mapping[int, float]) -> Batch | None:
        # A case that waits behind a slow neighbour is likely as slow, whatever we had expected of it.
        longest = self._queue[0][2].seconds if paces and self._queue else 0.0
        for lane in sorted(paces, key=paces.__getitem__, reverse=True) if paces else ():
            if paces[lane] > longest and (batch := self._steal(lane)):
                return batch
        if self._queue:
            return heapq.heappop(self._queue)[2]
        by_backlog = sorted(range(len(self._loads)), key=lambda lane: -self._loads[lane].recallable)
        return next(filter(None, map(self._steal, by_backlog)), None)

    def _topped_up(self, batch: Batch, size: int) -> Batch:
        seconds, cases, _ = batch
        while self._queue and (more := self._queue[0][2]).is_short and len(cases) + len(more.cases) <= size:
            heapq.heappop(self._queue)
            seconds += more.seconds
            cases += more.cases
        return Batch(seconds, cases)

    def _steal(self, lane: int) -> Batch | None:
        cases = self._take_back(lane, max(self._loads[lane].recallable // 2, 1))
        return Batch(total_seconds(self._jobs, cases), cases) if cases else None

    def _take_back(self, lane: int, wanted: int) -> list[int]:
        load = self._loads[lane]
        if not load.recallable:
            return []
        got = self._recall(lane, wanted)
        load.recallable = load.recallable - got if got == wanted else 0
        return self._take_last(load, got)

    def _take_last(self, load: _Load, number: int) -> list[int]:
        self._given -= number
        return [load.cases.pop() for _ in range(number)][::-1]

    def _requeue(self, cases: list[int], tied: bool = False, *, first: bool = False) -> None:
        if cases:
            batch = Batch(total_seconds(self._jobs, cases), cases, tied)
            ahead = self._queue[0][0] if first and self._queue else 0.0
            heapq.heappush(self._queue, (min(-batch.seconds, ahead), -next(self._order), batch))

    def _hand_over_unmet(self) -> None:
        """Any worker can report that such a case's needs are not met."""
        for case in self._bookings.take_unmet():
            self._requeue([case])

    def _book(self) -> None:
        if not self._bookings.any_waiting:
            return
        for host, devices in enumerate(self._bookings.healthy):
            idle = [
                device
                for device in devices
                if all(load.presence is not Presence.WORKING for load in self._on_device[host, device])
            ]
            # Best are devices without a lane, then those with no process to wait for.
            idle.sort(key=lambda device: (bool(self._on_device[host, device]), not self._is_empty(host, device)))
            self._bookings.book(host, idle, self._urgent)
        self._clear_unusable_lanes()

    def _clear_unusable_lanes(self) -> None:
        for lane, load in enumerate(self._loads):
            if load.recallable and not self._is_usable(lane):
                self._requeue(self._take_back(lane, load.recallable))

    def _is_empty(self, host: int, device: str) -> bool:
        return all(load.presence is Presence.ABSENT for load in self._on_device[host, device])

    def _is_usable(self, lane: int) -> bool:
        host, device, _ = self._lanes[lane]
        return not (lane in self._closed or (host, device) in self._retired or self._bookings.is_taken(host, device))
