"""All that the experiments on one failure have in common, and the commands that make them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..reports.rerun import command_line
from ..results.records import Invocation
from .checkout import Checkout
from .experiments import Circumstance, Experiment
from .failures import Failure
from .script import Suite
from .trust import Recorded

# Where the run had no time limit, an experiment that hangs must still end.
LEAST_TIME_LIMIT = 120.0
TIME_LIMIT_OVER_RECORDED = 5


class Setting(NamedTuple):
    failure: Failure
    checkout: Checkout
    recorded: Recorded
    suite: Suite
    circumstances: Sequence[Circumstance]
    devices: tuple[str, ...]
    """Those that experiments may use. Empty where nothing is pinned."""

    @property
    def own_devices(self) -> tuple[str, ...]:
        """Where this machine lacks one that the case had, another stands in."""
        wanted = self.failure.stay.devices
        in_order = sorted(self.devices, key=lambda device: device not in wanted)
        return tuple(in_order[: len(wanted)])

    @property
    def has_other_devices(self) -> bool:
        return bool(self.devices) and len(self.devices) >= 2 * len(self.own_devices)

    @property
    def width(self) -> int:
        """How many experiments run side by side. Without devices, no more than in the run."""
        if self.devices:
            return len(self.devices) // len(self.own_devices)
        if self._is_launched or self.failure.host:
            return 1
        slots = {case.devices for case in self.failure.run.cases}
        return min(len(slots), os.cpu_count() or 1) or 1

    @property
    def hash_seed(self) -> int | None:
        return (self.failure.run.invocation or Invocation()).hash_seed

    @property
    def missing_options(self) -> list[str]:
        """Those that the journal withholds, and that the user has not given instead."""
        given = {word.partition("=")[0] for word in os.environ.get("PYTEST_ADDOPTS", "").split()}
        withheld = self.recorded.withheld
        return [" ".join(each) for each in withheld if each[0].partition("=")[0] not in given]

    def limit_for(self, experiment: Experiment) -> float:
        """In seconds. It ends what no timeout of a case can, such as a hang under a launcher."""
        names = {each.name for each in experiment.circumstances}
        recorded = sum(case.seconds for case in self.failure.run.cases if case.test in names)
        return 2 * self._limit_for_a_case + TIME_LIMIT_OVER_RECORDED * recorded

    @property
    def _limit_for_a_case(self) -> float:
        longest = max((case.seconds for case in self.failure.run.cases), default=0.0)
        return max(LEAST_TIME_LIMIT, TIME_LIMIT_OVER_RECORDED * longest)

    @property
    def _is_launched(self) -> bool:
        return len(self.recorded.launcher) > 1

    @property
    def _options(self) -> list[str]:
        return list(chain.from_iterable(self.recorded.options))

    def _path_of(self, name: str) -> str:
        file, separator, rest = name.partition("::")
        return f"{self.checkout.rootdir / file}{separator}{rest}"

    def scripted_words(self, devices: Sequence[str], stem: Path, files: Sequence[str]) -> list[str]:
        """For one worker that imports ``files``. The script tells it which cases to run."""
        words = [*self.recorded.launcher, f"--rootdir={self.checkout.rootdir}"]
        if self.suite.ini_file:
            words += ["-c", self.suite.ini_file]
        if "xdist" in self.suite.plugins and not self._is_launched:
            words += ["-n1", "--dist=no", f"--ci-timeout={self._limit_for_a_case:.0f}"]
        words += [*self._options, *self._own_cache(stem), *_pinning(devices), "--ci-no-widen"]
        listing = stem.with_suffix(".files")
        listing.write_text("".join(f"{self._path_of(file)}\n" for file in dict.fromkeys(files)))
        return [*words, f"@{listing}"]

    def _own_cache(self, stem: Path) -> list[str]:
        has_cache = "cacheprovider" in self.suite.plugins
        return [f"--override-ini=cache_dir={stem}.cache"] if has_cache else []

    # ---- The command for the user ----

    def typed_words(self, experiment: Experiment, stem: Path) -> list[str]:
        """The same as ``typed_command``, but for the cache."""
        words, names = self._typed(experiment)
        return [*words, *self._options, *self._own_cache(stem), *map(self._path_of, names)]

    def typed_command(self, experiment: Experiment) -> str:
        words, names = self._typed(experiment)
        checkout = self.checkout
        hash_seed = self.hash_seed if experiment.hash_seed is None else experiment.hash_seed
        is_here = checkout.directory == Path.cwd()
        directory = "" if is_here else os.path.relpath(checkout.directory, checkout.rootdir)
        invocation = Invocation(self.recorded.options, directory, hash_seed, checkout.is_importable)
        return command_line(words, invocation, os.path.relpath(checkout.rootdir), names)

    def _typed(self, experiment: Experiment) -> tuple[list[str], list[str]]:
        """The words before the run's own options, and the files and node ids."""
        imports = [each.name for each in experiment.of_kind("import")]
        earlier = [each.name for each in experiment.of_kind("earlier")]
        beside = [each.name for each in experiment.of_kind("beside")]
        words = [*self.recorded.launcher, *_pinning(self.own_devices)]
        if beside:
            words.append(f"-n{len(beside) + 1}")
        elif len(self.own_devices) > 1 and (imports or earlier):
            words.append("-n0")  # one process then sees all the devices
        elif self.suite.asks_for_workers and earlier:
            words.append("-n1")
        if earlier and "randomly" in self.suite.plugins:
            words.append("--randomly-dont-reorganize")
        words += [f"--deselect={file}" for file in imports]
        return words, [*imports, *beside, *earlier, self.failure.case.test]


def _pinning(devices: Sequence[str]) -> list[str]:
    return [f"--ci-devices={','.join(devices)}"] if devices else []
