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
from ..devices.memory import NvidiaDevice, family_of, resident, take_resident_peak
from ..protocol.messages import Collected, FixtureTimed, Holding
from ..protocol.worker_config import WorkerConfig

MIB = 2**20
SHORTEST_PAUSE = 0.05  # seconds between two samples
PAUSE_PER_COST = 200  # so sampling takes half a percent of a core at most
NOTABLE = 16 * MIB  # a process that keeps less than this after a case has kept nothing
MOST_DOUBT = 1 / 3  # of a peak
LARGEST_CONTEXT = 1024 * MIB
USUAL_CONTEXT = 512 * MIB  # for a process whose use the driver does not tell


class MemoryMeter:
    """A case's peak is what it would take in a process of its own.

    That is the peak of this process and its children, less what the fixtures of earlier cases hold that this case
    does not need. What a case leaves behind is put down to the shared fixtures that it set up, if there are any.

    What no fixture explains may be a leak, or a pool that the framework never gives back and that later cases use
    again. So a later case's peak includes it, and is unknown where that is a large part of the figure.
    """

    def __init__(self, config: pytest.Config, worker_config: WorkerConfig) -> None:
        assert worker_config.host
        self._config, self._devices, pool = (
            config,
            list(worker_config.devices),
            worker_config.host.pool,
        )
        self._hook = config.hook.pytest_ciresults_memory_used
        self._is_resident = pool.platform == "cpu" and not self._hook.get_hookimpls()
        self._cards = (
            [NvidiaDevice(pool, each) for each in self._devices] if pool.platform == "cuda" else []
        )
        self._free_at_first: list[int | None] = [None] * len(self._cards)
        """What each card would have free without this process, as of the start of a case that has it to itself."""
        self._pid = os.getpid()
        self.is_alone = all(each.is_alone for each in worker_config.cases) and not (
            worker_config.run.shares and not worker_config.is_fresh
        )
        """Whether no other case runs on the device."""
        self._collected = Collected(0, None)
        self._lock = threading.Lock()
        self._peak: int | None = None
        self._is_measuring = self._is_broken = False
        self._base = self._total = 0
        """The base is what the process needs for any case at all."""
        self._kept: dict[str, int] = {}
        """The rest of the total, by the key of its fixture, or under "" where none explains it."""
        self._new_fixtures: list[str] = []
        self._foreign = 0
        """What fixtures hold that the running case does not use."""
        self._doubtful = 0
        """What other tests have left, which the running case may or may not use."""
        self._function = ""
        self._left_by: Counter[str] = Counter()
        self.has_grown = False
        """Whether the last case has left memory behind that the planner has not allowed for."""
        threading.Thread(target=self._keep_sampling, name="ciresults-memory", daemon=True).start()

    def _sample(self) -> int | None:
        pids = family_of(self._pid)
        if self._hook.get_hookimpls() and not self._is_broken:
            try:
                if (
                    used := self._hook(config=self._config, devices=self._devices, pids=pids)
                ) is not None:
                    return int(used)
            except Exception as error:
                self._is_broken = True
                warn(
                    self._config,
                    f"memory is no longer measured, as pytest_ciresults_memory_used raised {error!r}",
                )
        if self._is_resident:
            return resident(pids)
        figures = [self._used_on(number, pids) for number in range(len(self._cards))]
        return (
            None if None in figures else max(filter(None, figures), default=0 if figures else None)
        )

    def _used_on(self, number: int, pids: list[int]) -> int | None:
        card, before = self._cards[number], self._free_at_first[number]
        used = card.used_by(pids)
        if used is None and before and (capacity := card.capacity()):
            return max(before - capacity.free, 0)  # all that has gone is ours
        return used

    def _keep_sampling(self) -> None:
        pause, seconds = threading.Event(), SHORTEST_PAUSE
        while not pause.wait(seconds):
            began = thread_time()
            with suppress(
                Exception
            ):  # a test may have replaced something that the vendor's library needs
                self._note_peak()
            seconds = max(SHORTEST_PAUSE, PAUSE_PER_COST * (thread_time() - began))

    def _note_peak(self) -> None:
        with self._lock:
            if self._is_measuring and (used := self._sample()) is not None:
                self._peak = max(self._peak or 0, used)

    def first_holding(self, collected: Collected) -> Holding:
        self._collected = collected
        self._base = self._total = self._sample() or 0
        return Holding(self._total, {})

    def begin(self, case: int, nodeid: str) -> None:
        jobs, fixtures = self._collected.jobs, self._collected.fixtures
        own = (
            {fixtures[each].key for each in jobs[case].fixtures}
            if jobs
            else self._kept.keys() - {""}
        )
        self._foreign = sum(size for key, size in self._kept.items() if key and key not in own)
        # What another parameter of the same test has left may be a cache, which this one uses too.
        self._function = nodeid.partition("[")[0]
        self._doubtful = max(self._kept.get("", 0) - self._left_by[self._function], 0)
        self._new_fixtures.clear()
        now = [card.capacity() if self.is_alone else None for card in self._cards]
        self._free_at_first = [each.free + self._total if each else None for each in now]
        if self._is_resident:
            take_resident_peak()
        self._peak, self._is_measuring = None, True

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
            if (
                not self._is_resident and os.getpid() == self._pid
            ):  # in a fork, the lock may be held for ever
                self._note_peak()

    def end(self) -> tuple[int | None, Holding]:
        """The case's peak, and what the process holds once its caches are emptied."""
        with self._lock:
            peak = max(self._peak or 0, take_resident_peak()) if self._is_resident else self._peak
            was_measuring, self._is_measuring = self._is_measuring, False
            _empty_device_caches()
            total = self._sample()
            if total is not None and total > self._total + NOTABLE:
                _free_what_nobody_uses()
                total = self._sample()
        self._account_for(total)
        holding = Holding(self._total, dict(self._kept))
        if not was_measuring or peak is None:
            return None, holding
        peak = max(max(peak, total or 0) - self._foreign, 0)
        return (peak if self._doubtful <= MOST_DOUBT * peak else None), holding

    def _account_for(self, total: int | None) -> None:
        if total is None:
            total = max(self._total, USUAL_CONTEXT * bool(self._cards))
        self._base = self._base or min(total, LARGEST_CONTEXT)
        unexplained_before = self._kept.pop("", 0)
        unexplained = max(total - self._base - sum(self._kept.values()), 0)
        if self._new_fixtures and (growth := unexplained - unexplained_before) > NOTABLE:
            self._kept.update(dict.fromkeys(self._new_fixtures, growth // len(self._new_fixtures)))
            unexplained = unexplained_before
        if unexplained > NOTABLE:
            self._kept[""] = unexplained
            self._left_by[self._function] += max(unexplained - unexplained_before, 0)
        self.has_grown, self._total = total > self._total + NOTABLE and bool(self._kept), total


def _empty_device_caches() -> None:
    """Of a PyTorch that the suite has imported and started. Nothing here imports or starts one."""
    for name in ("cuda", "npu", "xpu") if "torch" in sys.modules else ():
        with suppress(Exception):  # after a failed kernel, every call raises
            backend = getattr(sys.modules["torch"], name)
            if backend.is_initialized():
                backend.empty_cache()


def _free_what_nobody_uses() -> None:
    """It takes a tenth of a second with a framework loaded, so only a case that has left much pays for it."""
    for name in (
        "last_exc",
        "last_type",
        "last_value",
        "last_traceback",
    ):  # pytest keeps a failure's frames here
        vars(sys).pop(name, None)
    gc.collect()
    _empty_device_caches()
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
