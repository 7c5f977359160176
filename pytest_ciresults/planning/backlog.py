"""The cases that wait for a warm worker, and which of them a worker should run next."""

from __future__ import annotations

from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate, count
from math import inf
from typing import Callable, NamedTuple

from .batches import LARGEST_BATCH, Batch, batch_of, batches_of, in_pytest_order
from .costs import Costs
from .jobs import Device, NextAttempt
from .workload import Workload

LEAST_GAIN = (
    0.0005  # seconds; without it, a rounding error could send cases back and forth for ever
)


class Share(NamedTuple):
    """The last ``number`` cases of the worker in ``slot``, which another worker should take over."""

    slot: int
    number: int
    seconds: float
    """How long they would take that other worker."""


class Backlog:
    """The longest batch goes to the first worker that is free, so the run ends on short ones.

    A batch keeps cases with their fixtures, and may be longer than an even share of the run. So a free
    worker also looks at what the others hold. If one of them would finish after the rest, the free worker
    takes over the end of that batch, and sets up the fixtures a second time. It does so only if those cases
    then end sooner, and it cuts the batch where both workers end at about the same time. While other batches
    wait, the second set-up delays them. It must then cost less than the time by which the batch exceeds an even share.
    """

    def __init__(
        self, costs: Costs, workers: int, may_take: Callable[[Device, Batch], bool]
    ) -> None:
        """``may_take`` says whether a retry may start on a device now."""
        self._may_take = may_take
        self._costs = costs
        self._workers = workers
        self._order = count(0, -1)
        self._withdrawn: Collection[int] = ()
        self._first: list[Batch] = []
        """Batches that go before the queue: retries, and what was taken back for an idle worker."""
        self._fill_queue(batches_of(costs, workers) if workers > 1 else in_pytest_order(costs))
        # A case longer than an even share of all work decides the run's length, and so cannot wait.
        share = sum((job.seconds or 0.0) * max(job.devices, 1) for job in costs.jobs) / workers
        self.urgent = sum(entry[-1].seconds > share for entry in self._queue)

    def _fill_queue(self, batches: Iterable[Batch]) -> None:
        self._queue = sorted(map(self._entry, batches))
        """The last goes first."""
        self._seconds = sum([entry[-1].seconds for entry in self._queue])
        self._cases = sum([len(entry[-1].cases) for entry in self._queue])
        self._priced_at = self._costs.revision

    def _entry(self, batch: Batch) -> tuple[int, float, int, Batch]:
        costs, first = self._costs, batch.cases[0]
        if self._workers == 1:
            return -first, 0.0, next(self._order), batch
        job = costs.jobs[first]
        # Without history, a count of cases says little. It only puts first what is costly or impossible to split.
        guess = len(batch.cases) * costs.typical if job.fixtures or batch.tied else 0.0
        return -job.rank, batch.seconds + guess, next(self._order), batch

    def _reprice(self) -> None:
        """Fixtures that the run has timed change what the waiting batches cost."""
        self._fill_queue(
            batch_of(batch.cases, self._costs, batch.tied) for batch in self._in_order_of_arrival()
        )

    def _in_order_of_arrival(self) -> list[Batch]:
        return [entry[-1] for entry in sorted(self._queue, key=lambda entry: -entry[2])]

    def __bool__(self) -> bool:
        return bool(self._first or self._queue)

    def workers_wanted(self) -> int:
        """How many workers would find something to do."""
        waiting = [*self._first, *(entry[-1] for entry in self._queue[-self._workers :])]
        return sum(1 if batch.tied else len(batch.cases) for batch in waiting)

    def has_work_for(self, device: Device) -> bool:
        return bool(self._queue) or any(
            not batch.avoid or self._may_take(device, batch) for batch in self._first
        )

    @property
    def retries(self) -> list[Batch]:
        return [batch for batch in self._first if batch.avoid]

    def put_back(self, cases: list[int], *, tied: bool = False, first: bool = False) -> None:
        if self._withdrawn:
            cases = [case for case in cases if case not in self._withdrawn]
        if not cases:
            return
        batch = batch_of(cases, self._costs, tied)
        if first:
            self._first.append(batch)
        else:
            insort(self._queue, self._entry(batch))
            self._seconds += batch.seconds
            self._cases += len(cases)

    def withdraw(self, cases: Collection[int]) -> None:
        """Until the next call, a worker that holds one of them cannot give it back either."""
        self._withdrawn = cases

        def without_them(batches: Iterable[Batch]) -> Iterator[Batch]:
            for batch in batches:
                if rest := [case for case in batch.cases if case not in cases]:
                    yield batch_of(rest, self._costs, batch.tied)

        self._first = list(without_them(self._first))
        self._fill_queue(without_them(self._in_order_of_arrival()))

    def admit(self, cases: Collection[int]) -> None:
        """For cases that had been withdrawn before any worker got them."""
        for batch in batches_of(self._costs, self._workers):
            self.put_back([case for case in batch.cases if case in cases], tied=batch.tied)

    def promise(self, retry: Batch, device: Device) -> None:
        """Keep a retry that ``next_for`` has chosen for the next worker on ``device``."""
        self._first.insert(0, retry._replace(promised_to=device))

    def retry(self, attempt: NextAttempt) -> None:
        """A case of a group takes what is left of its group along."""
        jobs, cases = self._costs.jobs, [attempt.case]
        if (group := jobs[attempt.case].group) is not None:
            waiting = self._in_order_of_arrival()
            rest = [
                batch for batch in waiting if batch.tied and jobs[batch.cases[0]].group == group
            ]
            cases += (case for batch in rest for case in batch.cases)
            self._fill_queue(batch for batch in waiting if batch not in rest)
        self._first.insert(
            len(self.retries),
            batch_of(cases, self._costs, group is not None)._replace(avoid=attempt.avoid),
        )

    def next_for(
        self, device: Device, own: Workload, busy: Mapping[int, Workload], now: float
    ) -> Batch | Share | None:
        """``busy`` has the workers that hold cases which they have not begun."""
        for index, batch in enumerate(self._first):
            if not batch.avoid or self._may_take(device, batch):
                return self._first.pop(index)
        if own.stage:
            busy = {slot: load for slot, load in busy.items() if not own.is_past(load.cases)}
        if not self._queue:
            return self.share_for(own.held, busy, now)
        if (
            self._costs.revision > self._priced_at * 1.25
        ):  # ever rarer, as there may be thousands of fixtures
            self._reprice()
        if busy and (share := self.share_for(own.held, busy, now)):
            urgency, *_, head = self._queue[-1]
            is_longer = share.seconds > head.seconds + len(head.cases) * self._costs.typical
            if is_longer and -self._costs.jobs[busy[share.slot].cases[-1]].rank >= urgency:
                return share
        if self.urgent:
            self.urgent -= 1
        batch = self._pop()
        return self._topped_up(batch, own.appetite(now)) if batch.is_short else batch

    def _pop(self) -> Batch:
        batch = self._queue.pop()[-1]
        self._seconds -= batch.seconds
        self._cases -= len(batch.cases)
        return batch

    def _topped_up(self, batch: Batch, size: int) -> Batch:
        cases, seconds, size = batch.cases, batch.seconds, min(size, LARGEST_BATCH)
        while (
            self._queue
            and (more := self._queue[-1][-1]).is_short
            and len(cases) + len(more.cases) <= size
        ):
            cases, seconds = cases + self._pop().cases, seconds + more.seconds
        return Batch(cases, seconds)

    def share_for(
        self, held: Collection[int], busy: Mapping[int, Workload], now: float, delay: float = 0.0
    ) -> Share | None:
        """The best share for a worker that holds the fixtures ``held``, and can begin after ``delay``."""
        left = {slot: load.left(now) for slot, load in busy.items()}
        waiting = self._seconds + self._cases * self._costs.typical if self._queue else 0.0
        even = (waiting + sum(left.values())) / self._workers
        for slot in sorted(left, key=left.__getitem__, reverse=True):
            if self._queue and left[slot] <= even:
                break
            if busy[slot].stealable and (
                share := self._cut(slot, busy[slot], held, now, delay, even)
            ):
                return share
        return None

    def _cut(
        self,
        slot: int,
        load: Workload,
        held: Collection[int],
        now: float,
        delay: float,
        even: float,
    ) -> Share | None:
        costs, cases, excess = self._costs, load.cases, load.excess(now)
        # Only a worker that has nothing else to do risks a fixture that has not been timed.
        untimed = inf if self._queue else load.setting_up_for(now)
        theirs = costs.in_sequence(cases, load.held)
        kept = list(accumulate((each + excess for each in theirs), initial=load.running_left(now)))
        taken = accumulate(
            each + excess for each in costs.in_sequence(reversed(cases), held, untimed)
        )
        # A batch of many shares will be cut again, by the workers that come free next.
        sharers = max(round(kept[-1] / even) - 1, 1) if even else 1
        best: tuple[float, Share] | None = None
        for number, seconds in enumerate(taken, 1):
            if delay + seconds > kept[-1] - LEAST_GAIN:
                break
            rest = kept[len(cases) - number]
            repeated = seconds + rest - kept[-1]
            if self._queue and repeated >= kept[-1] - even:
                continue
            score = max(delay + seconds, rest / sharers) + repeated / self._workers
            if best is None or score < best[0]:
                best = score, Share(slot, number, seconds)
        return best and best[1]
