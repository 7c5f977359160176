"""Running experiments side by side, on the devices that the planner gives them."""

from __future__ import annotations

import os
import shutil
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Callable

from ..devices import locks
from ..planning import events
from ..planning.jobs import Device, Job, Slot
from ..planning.planner import Planner
from ..results.records import Run
from ..util.clock import now
from .experiments import Experiment, Observation, Where
from .setting import Setting
from .trial import Trial

POLL_SECONDS = 0.02


class OutOfTimeError(Exception):
    pass


class Bench:
    """To the planner, an experiment is an isolated case, and a ``Trial`` is its fresh process.

    The locks are always taken, so that no run with ``--ci-lock-devices`` is disturbed.

    Attributes:
        experiments: How many have ended.
        first_run: What the first of them has recorded, which tells of this checkout and machine.
        waits_for: Who has a device that an experiment is waiting for.
    """

    def __init__(self, setting: Setting, folder: Path, on_tick: Callable[[], None]) -> None:
        self._setting = setting
        self._folder = folder
        self._on_tick = on_tick
        self._lanes = setting.devices or tuple(map(str, range(setting.width)))
        self._held: set[str] = set()
        self.experiments = 0
        self.first_run: Run | None = None
        self.waits_for = ""

    def run(self, experiments: Sequence[Experiment], deadline: float) -> list[Observation]:
        running: dict[events.Reservation, Trial] = {}
        folder = Path(mkdtemp(dir=self._folder))
        try:
            return self._run(experiments, running, folder, deadline)
        finally:
            for trial in running.values():
                trial.terminate()
            for trial in running.values():
                trial.wait()
            while self._held:
                locks.release(self._held.pop())
            shutil.rmtree(folder, ignore_errors=True)

    def _run(
        self,
        experiments: Sequence[Experiment],
        running: dict[events.Reservation, Trial],
        folder: Path,
        deadline: float,
    ) -> list[Observation]:
        is_pinned = bool(self._setting.devices)
        slots = [Slot((0, lane)) for lane in self._lanes]
        planner = Planner([self._lanes], slots, locking=is_pinned)
        news: deque[events.Event] = deque([events.Planned(list(map(self._job_of, experiments)))])
        observations: dict[int, Observation] = {}
        while len(observations) < len(experiments):
            if now() > deadline:
                raise OutOfTimeError
            while news:
                for command in planner.handle(news.popleft(), now()):
                    if isinstance(command, events.Lock):
                        news.appendleft(events.Locked(command.devices, self._lock(command.devices)))
                    elif isinstance(command, events.Unlock):
                        self._unlock(command.devices)
                    elif isinstance(command, events.StartFresh):
                        (number,) = command.reservation.cases
                        devices = command.reservation.parts[0].names if is_pinned else ()
                        trial = Trial(
                            self._setting, experiments[number], devices, folder / str(number)
                        )
                        running[command.reservation] = trial
                        trial.start()
            if running:
                self.waits_for = ""
            self._on_tick()
            time.sleep(POLL_SECONDS)
            for reservation in [each for each, trial in running.items() if trial.has_ended()]:
                observations[reservation.cases[0]] = self._take_outcome(running.pop(reservation))
                news.append(events.FreshGone(reservation))
            news.append(events.Tick())
        return [observations[number] for number in range(len(experiments))]

    def _job_of(self, experiment: Experiment) -> Job:
        own = frozenset(self._setting.own_devices)
        only_on = None
        if own and experiment.where is not Where.ANY:
            only_on = own if experiment.where is Where.OWN else frozenset(self._lanes) - own
        devices = len(own) if len(own) > 1 else 0
        return Job("experiments", devices=devices, is_isolated=True, only_on=only_on)

    def _take_outcome(self, trial: Trial) -> Observation:
        observation, run = trial.outcome()
        self.experiments += 1
        self.first_run = self.first_run or run
        return observation

    def _paths_of(self, devices: Sequence[Device]) -> dict[str, str]:
        suite = self._setting.suite
        identities = {device.id: device.identity for device in suite.pool.devices}
        return {name: locks.lock_path(suite.lock_folder, identities[name]) for _, name in devices}

    def _lock(self, devices: Sequence[Device]) -> bool:
        paths = self._paths_of(devices)
        outcome = locks.take_all_or_none(paths, f"ciresults explain (pid {os.getpid()})")
        if outcome.busy_device is None:
            self._held.update(paths.values())
        else:
            self.waits_for = f"device {outcome.busy_device}, in use by {outcome.holder}"
        return outcome.busy_device is None

    def _unlock(self, devices: Sequence[Device]) -> None:
        for path in self._paths_of(devices).values():
            self._held.discard(path)
            locks.release(path)
