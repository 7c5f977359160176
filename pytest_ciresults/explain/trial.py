"""One experiment while it runs."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..results.records import Run
from ..util.atomic import write_atomically
from ..util.clock import now, wall_time
from ..util.text import headline
from .calls import Call
from .experiments import Circumstance, Experiment, Observation
from .script import GO, Script
from .setting import Setting
from .signature import signature_of

HASH_SEEDS = 10_000  # few digits, as the user may have to type one
TIME_TO_GET_SET = 0.05  # for all processes to see that they may begin


class Trial:
    """A pytest for the case, and one for each process that had cases beside it."""

    def __init__(
        self, setting: Setting, experiment: Experiment, devices: Sequence[str], folder: Path
    ) -> None:
        self._setting = setting
        self._experiment = experiment
        self._devices = devices
        self._folder = folder
        seeds = (experiment.hash_seed, setting.hash_seed, 1 + secrets.randbelow(HASH_SEEDS))
        self._hash_seed = next(seed for seed in seeds if seed is not None)
        self._deadline = now() + setting.limit_for(experiment)
        self._calls: list[Call] = []
        # By the file that each makes when it has collected. Empty once they have been let go.
        self._starting: dict[Path, Call] = {}

    def start(self) -> None:
        self._folder.mkdir()
        experiment = self._experiment
        setting = self._setting
        if experiment.as_typed:
            stem = self._folder / "typed"
            self._call(setting.typed_words(experiment, stem), Script(), stem)
            return
        by_worker: defaultdict[str, list[Circumstance]] = defaultdict(list)
        for companion in experiment.of_kind("beside"):
            by_worker[companion.worker].append(companion)
        first = min([0.0, *(cases[0].began for cases in by_worker.values())])
        own = [*(each.name for each in experiment.of_kind("earlier")), setting.failure.case.test]
        imports = [each.name for each in experiment.of_kind("import")]
        self._start_scripted(own, imports, -first if by_worker else None)
        for cases in by_worker.values():
            self._start_scripted([each.name for each in cases], [], cases[0].began - first)

    def _start_scripted(self, cases: list[str], imports: list[str], delay: float | None) -> None:
        stem = self._folder / f"process{len(self._calls)}"
        ready = stem.with_suffix(".ready")
        # pytest would have imported them in this order, whichever order the cases ran in.
        files = sorted([*imports, *(case.partition("::")[0] for case in cases)], key=Path)
        words = self._setting.scripted_words(self._devices, stem, files)
        script = Script(tuple(cases), len(self._devices))
        if delay is not None:
            script = script._replace(ready=str(ready), delay=delay)
        call = self._call(words, script, stem)
        if delay is not None:
            self._starting[ready] = call

    def _call(self, words: list[str], script: Script, stem: Path) -> Call:
        call = Call(words, script, self._setting.checkout, stem, self._hash_seed)
        self._calls.append(call)
        return call

    def has_ended(self) -> bool:
        """To be asked again and again. The cases beside it are ended with the case."""
        starting = self._starting
        if starting and all(ready.exists() or call.has_ended for ready, call in starting.items()):
            write_atomically(self._folder / GO, str(wall_time() + TIME_TO_GET_SET).encode())
            starting.clear()
        if now() > self._deadline:
            self.terminate()
            self.wait()
        if not self._calls[0].has_ended:
            return False
        self.terminate()
        return all(call.has_ended for call in self._calls)

    def terminate(self) -> None:
        for call in self._calls:
            call.terminate()

    def wait(self) -> None:
        for call in self._calls:
            call.wait()

    def outcome(self) -> tuple[Observation, Run | None]:
        run = self._calls[0].recorded()
        return self._observe(run)._replace(hash_seed=self._hash_seed), run

    def _observe(self, run: Run | None) -> Observation:
        failure = self._setting.failure
        cases = [*run.cases, *run.unended] if run else []
        case = next((case for case in cases if case.test == failure.case.test), None)
        if run is None or case is None:
            uncollected = next((case for case in cases if case.test == failure.file), None)
            why = uncollected.message if uncollected else self._calls[0].complaint()
            return Observation("not run", headline(why))
        attempt = case.attempts[0]
        if attempt.result == "skip":
            return Observation("not run", f"it skips ({headline(attempt.message)})")
        if attempt.result in ("pass", "xpass", "xfail"):
            return Observation("pass")
        lines_moved = (case.line or 0) - (failure.case.line or 0)
        is_same_code = run.code == failure.run.code
        if failure.signature.matches(signature_of(attempt), is_same_code, lines_moved):
            return Observation("same failure")
        return Observation("other failure", headline(attempt.message) or attempt.result)
