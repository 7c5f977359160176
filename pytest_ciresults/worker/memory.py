"""Measuring each case's peak memory, and what this process still holds afterwards."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from time import thread_time

import pytest

from ..compat.pytest import warn
from ..devices.memory import NvidiaDevice, process_tree_of, resident, take_resident_peak
from ..protocol.messages import Collected, FixtureTimed, Holding
from ..protocol.watchdog import Peak, WatchdogHandle
from ..protocol.worker_config import WorkerConfig

MIB = 2**20
SHORTEST_PAUSE = 0.05  # seconds between two samples
PAUSE_PER_COST = 200  # so sampling takes half a percent of a core at most
NOTABLE = 16 * MIB  # a process that keeps less than this after a case has kept nothing
MOST_DOUBT = 1 / 3  # of a peak
LARGEST_CONTEXT = 1024 * MIB
USUAL_CONTEXT = 512 * MIB  # for a process whose use the driver does not tell

UNEXPLAINED = ""  # in place of a fixture's key


class MemoryMeter:
    """Measures a case's peak as what it would take in a process of its own.

    A thread samples the use of this process and its children while a case runs. The figure comes
    from ``pytest_ciresults_memory_used``, or else from resident memory or NVIDIA's driver.

    After each case the caches are emptied, and what is still held is split in three:

    - The base is what the process needs for any case at all.
    - Growth during a case is put down to the shared fixtures that it set up, until they end.
    - The rest is unexplained. It may be a leak, or a pool that the framework never gives back and
      that later cases use again.

    A case's peak is the highest sample, less what the fixtures hold that it does not need. It
    includes the unexplained part, and so is unknown where that is much of the figure.

    Attributes:
        is_alone: Whether no other case runs on the device.
        has_grown: Whether the last case has left memory that the planner has not allowed for.
        _total: What the process held after the last case.
        _base: The part of the total that any case needs.
        _kept: The rest of the total, by the key of its fixture, or under ``UNEXPLAINED``.
        _left_by: How much of the unexplained part each test function has left.
        _function: The test function of the running case.
        _new_fixtures: The keys of the shared fixtures that the running case has set up.
        _foreign: What fixtures hold that the running case does not use.
        _doubtful: What other test functions have left, which the running case may or may not use.
        _free_at_first: What each card would have free without this process, as of the start of a
            case that has it to itself. It serves where the driver does not tell a process's use.
    """

    def __init__(
        self, config: pytest.Config, worker_config: WorkerConfig, watchdog: WatchdogHandle | None
    ) -> None:
        assert worker_config.host
        pool = worker_config.host.pool
        self._config = config
        self._watchdog = watchdog
        self._devices = list(worker_config.devices)
        self._hook = config.hook.pytest_ciresults_memory_used
        self._is_hook_broken = False
        self._is_resident = pool.platform == "cpu" and not self._hook.get_hookimpls()
        self._cards: list[NvidiaDevice] = []
        if pool.platform == "cuda":
            self._cards = [NvidiaDevice(pool, device) for device in self._devices]
        self._free_at_first: list[int | None] = [None] * len(self._cards)
        self._pid = os.getpid()
        if worker_config.is_fresh:
            self.is_alone = all(address.is_alone for address in worker_config.cases)
        else:
            self.is_alone = not worker_config.run.shares
        self.has_grown = False
        self._collected = Collected(0, None)
        self._lock = threading.Lock()
        self._is_measuring = False
        self._peak: int | None = None
        self._total = 0
        self._base = 0
        self._kept: dict[str, int] = {}
        self._left_by: Counter[str] = Counter()
        self._function = ""
        self._new_fixtures: list[str] = []
        self._foreign = 0
        self._doubtful = 0
        threading.Thread(target=self._keep_sampling, name="ciresults-memory", daemon=True).start()

    # ---- Sampling ----

    def _sample(self) -> int | None:
        pids = process_tree_of(self._pid)
        from_hook = self._ask_hook(pids)
        if from_hook is not None:
            return from_hook
        if self._is_resident:
            return resident(pids)
        figures = [self._used_on(number, pids) for number in range(len(self._cards))]
        if not figures or None in figures:
            return None
        return max(figure or 0 for figure in figures)

    def _ask_hook(self, pids: list[int]) -> int | None:
        if self._is_hook_broken or not self._hook.get_hookimpls():
            return None
        try:
            used = self._hook(config=self._config, devices=self._devices, pids=pids)
            return None if used is None else int(used)
        except Exception as error:
            self._is_hook_broken = True
            warn(
                self._config,
                f"memory is no longer measured, as pytest_ciresults_memory_used raised {error!r}",
            )
            return None

    def _used_on(self, number: int, pids: list[int]) -> int | None:
        card = self._cards[number]
        used = card.used_by(pids)
        free_at_first = self._free_at_first[number]
        if used is not None or not free_at_first:
            return used
        capacity = card.capacity()
        if not capacity:
            return None
        return max(free_at_first - capacity.free, 0)  # all that has gone is ours

    def _keep_sampling(self) -> None:
        pause = threading.Event()
        seconds = SHORTEST_PAUSE
        while not pause.wait(seconds):
            began = thread_time()
            # A test may have replaced something that the vendor's library needs.
            with suppress(Exception):
                self._note_peak()
            seconds = max(SHORTEST_PAUSE, PAUSE_PER_COST * (thread_time() - began))

    def _note_peak(self) -> None:
        with self._lock:
            used = self._sample() if self._is_measuring else None
            if used is not None and (self._peak is None or used > self._peak):
                self._peak = used
                self._tell_watchdog(max(used - self._foreign, 0))

    def _tell_watchdog(self, size: int) -> None:
        """It outlives a crash, after which the peak is most wanted."""
        if self._watchdog:
            self._watchdog.tell(Peak(size))

    # ---- Cases ----

    def first_holding(self, collected: Collected) -> Holding:
        self._collected = collected
        self._total = self._sample() or 0
        self._base = self._total
        return Holding(self._total, {})

    def begin(self, case: int, nodeid: str) -> None:
        self._foreign = self._held_for_others(case)
        # What another parameter of the same test has left may be a cache, which this one uses too.
        self._function = nodeid.partition("[")[0]
        self._doubtful = max(self._kept.get(UNEXPLAINED, 0) - self._left_by[self._function], 0)
        self._new_fixtures.clear()
        self._free_at_first = [self._free_without_us(card) for card in self._cards]
        if self._is_resident:
            take_resident_peak()
        self._peak = None
        self._is_measuring = True

    def _held_for_others(self, case: int) -> int:
        jobs = self._collected.jobs
        if not jobs:  # only a worker that tells the planner of its cases knows their fixtures
            return 0
        own = {self._collected.fixtures[position].key for position in jobs[case].fixtures}
        own.add(UNEXPLAINED)
        return sum(size for key, size in self._kept.items() if key not in own)

    def _free_without_us(self, card: NvidiaDevice) -> int | None:
        capacity = card.capacity() if self.is_alone else None
        return capacity.free + self._total if capacity else None

    def fixture_used(self, timed: FixtureTimed) -> None:
        if timed.phase == "setup":
            self._new_fixtures.append(timed.key)
        else:
            self._kept.pop(timed.key, None)
            self._new_fixtures = [key for key in self._new_fixtures if key != timed.key]

    # Before the teardown, while an allocator's cache still shows the peak.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            is_fork = os.getpid() != self._pid  # there the lock may be held for ever
            if not (self._is_resident or is_fork):
                self._note_peak()

    def end(self) -> tuple[int | None, Holding]:
        """The case's peak, and what the process holds once its caches are emptied."""
        with self._lock:
            peak = self._peak
            if peak is not None:
                self._tell_watchdog(0)
            if self._is_resident:
                peak = max(peak or 0, take_resident_peak())
            was_measuring = self._is_measuring
            self._is_measuring = False
            _empty_device_caches()
            total = self._sample()
            if total is not None and total > self._total + NOTABLE:
                _free_what_nobody_uses()
                total = self._sample()
        self._account_for(total)
        holding = Holding(self._total, dict(self._kept))
        if not was_measuring or peak is None:
            return None, holding
        highest = max(peak, total or 0)
        own_peak = max(highest - self._foreign, 0)
        if self._doubtful > MOST_DOUBT * own_peak:
            return None, holding
        return own_peak, holding

    def _account_for(self, total: int | None) -> None:
        """Split what the process holds after a case into its three parts."""
        if total is None:
            total = max(self._total, USUAL_CONTEXT) if self._cards else self._total
        self._base = self._base or min(total, LARGEST_CONTEXT)
        unexplained_before = self._kept.pop(UNEXPLAINED, 0)
        unexplained = max(total - self._base - sum(self._kept.values()), 0)
        growth = unexplained - unexplained_before
        if self._new_fixtures and growth > NOTABLE:
            self._kept.update(dict.fromkeys(self._new_fixtures, growth // len(self._new_fixtures)))
            unexplained = unexplained_before
        if unexplained > NOTABLE:
            self._kept[UNEXPLAINED] = unexplained
            self._left_by[self._function] += max(unexplained - unexplained_before, 0)
        self.has_grown = total > self._total + NOTABLE and bool(self._kept)
        self._total = total


def _empty_device_caches() -> None:
    """Of a PyTorch that the suite has imported and started. Nothing here imports or starts one."""
    if "torch" not in sys.modules:
        return
    for name in ("cuda", "npu", "xpu"):
        with suppress(Exception):  # after a failed kernel, every call raises
            backend = getattr(sys.modules["torch"], name)
            if backend.is_initialized():
                backend.empty_cache()


def _free_what_nobody_uses() -> None:
    """With a framework loaded it takes 0.1 s, so only a case that has left much pays for it."""
    # pytest keeps the frames of a failure in these.
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)
    gc.collect()
    _empty_device_caches()
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
