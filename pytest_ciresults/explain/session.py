"""Explaining one failure after another, within a time budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..util.clock import now
from ..util.errors import CiResultsError
from ..util.text import counted
from .bench import Bench, OutOfTimeError
from .differences import differences
from .explanation import Explanation, explanation_of, unexplained
from .failures import Failure
from .inquiry import Inquiry
from .preparation import ConsentError, Preparation
from .progress import Progress
from .setting import Setting

LEAST_SHARE = 120.0  # seconds. Many failures with too little time for each would all stay open.


class Session:
    """Each failure gets an equal share of the time that is left."""

    def __init__(self, preparation: Preparation, folder: Path, budget: float) -> None:
        """``budget`` is in seconds, or 0 for no limit."""
        self._preparation = preparation
        self._folder = folder
        self._deadline = now() + budget if budget else math.inf
        self._progress = Progress()
        self.was_interrupted = False

    def explain(self, failures: Sequence[Failure]) -> Iterator[Explanation]:
        for done, failure in enumerate(failures):
            if self.was_interrupted or now() >= self._deadline:
                why = "interrupted" if self.was_interrupted else "the time ran out"
                yield unexplained(failure, f"{why} before its turn")
                continue
            try:
                setting = self._preparation.setting_of(failure)
            except KeyboardInterrupt:
                self.was_interrupted = True
                yield unexplained(failure, "interrupted before the first experiment")
            except CiResultsError as error:
                if len(failures) == 1 or isinstance(error, ConsentError):
                    raise
                yield unexplained(failure, str(error))
            else:
                share = max((self._deadline - now()) / (len(failures) - done), LEAST_SHARE)
                count = f"[{done + 1}/{len(failures)}] " if len(failures) > 1 else ""
                yield self._inquire(setting, min(now() + share, self._deadline), count)

    def _inquire(self, setting: Setting, deadline: float, count: str) -> Explanation:
        began = now()
        inquiry = Inquiry(
            setting.circumstances,
            setting.width,
            setting.has_other_devices,
            has_hash_seed=setting.hash_seed is not None,
            has_all_options=not setting.missing_options,
        )

        def show_progress() -> None:
            stage = f"waiting for {bench.waits_for}" if bench.waits_for else inquiry.stage
            cost = f"{counted(bench.experiments, 'run')}, {now() - began:.0f} s"
            self._progress.show(f"{count}{setting.failure.case.name}: {stage}", cost)

        bench = Bench(setting, self._folder, show_progress)
        finding = inquiry.finding
        steps = inquiry.steps()
        try:
            with suppress(StopIteration):
                experiments = next(steps)
                while True:
                    experiments = steps.send(bench.run(experiments, deadline))
        except OutOfTimeError:
            finding = inquiry.cut_short("the time ran out")
        except KeyboardInterrupt:
            self.was_interrupted = True
            finding = inquiry.cut_short("interrupted")
        finally:
            self._progress.clear()
        unlike = list(differences(setting, bench.first_run))
        return explanation_of(setting, finding, unlike, bench.experiments, now() - began)
