"""From a recorded failure to the setting of its experiments, with the user's consent."""

from __future__ import annotations

import pickle
import shlex
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Callable

from ..util.errors import CiResultsError
from ..util.text import some_of
from .calls import Call
from .checkout import Checkout, find_checkout, is_test_file
from .failures import Failure
from .script import Script, Suite
from .setting import Setting
from .trust import Recorded, recorded_command

TIME_TO_START = 600.0  # seconds for pytest to import the suite's conftest.py

Consent = Callable[[str], bool]
"""Is told what the results would have pytest load, and says whether it may."""


class ConsentError(CiResultsError):
    """There is nobody to ask."""


class Preparation:
    """Asks pytest about the suite, and the user for consent, once for all like failures."""

    def __init__(
        self, folder: Path, devices: str | None, lock_folder: Path | None, consent: Consent
    ) -> None:
        """The user may choose ``devices`` as for ``--ci-devices``, and ``lock_folder``."""
        self._folder = folder
        self._devices = devices
        self._lock_folder = lock_folder
        self._consent = consent
        self._answers: dict[str, bool] = {}
        self._suites: dict[object, Suite] = {}
        self._numbers = count()

    def setting_of(self, failure: Failure) -> Setting:
        checkout = find_checkout(failure)
        recorded = recorded_command(failure.run)
        shown = shlex.join(chain.from_iterable(recorded.doubtful))
        if shown and not self._allows(
            f"the run had options that may load code or write files: {shown}"
        ):
            recorded = recorded.without_doubtful()
        if checkout.has_come_with_results(failure.file):
            self._insist(f"{failure.file} lies in the folder of the results")
        if checkout.has_come_with_results(str(checkout.directory)):
            self._insist("the run was started in the folder of the results")
        suite, devices = self._suite_and_devices(failure, checkout, recorded)
        if not is_test_file(failure.file, suite.test_files):
            self._insist(f"{failure.file} is not named like a test file")
        circumstances = failure.circumstances()
        files = set(filter(checkout.has, {each.file for each in circumstances}))
        odd = sorted(
            file
            for file in files
            if checkout.has_come_with_results(file) or not is_test_file(file, suite.test_files)
        )
        if odd and not self._allows(
            f"the run had cases in files that pytest would not find: {some_of(odd, 20)}"
        ):
            files.difference_update(odd)
        kept = [each for each in circumstances if each.file in files]
        return Setting(failure, checkout, recorded, suite, kept, devices)

    def _allows(self, doubt: str) -> bool:
        if doubt not in self._answers:
            self._answers[doubt] = self._consent(doubt)
        return self._answers[doubt]

    def _insist(self, doubt: str) -> None:
        if not self._allows(doubt):
            raise CiResultsError(f"{doubt}; to run it all the same, pass --trust=yes")

    def _suite_and_devices(
        self, failure: Failure, checkout: Checkout, recorded: Recorded
    ) -> tuple[Suite, tuple[str, ...]]:
        """By default only the run's own devices are used, as the others may be somebody else's."""
        host = failure.host
        choices: Sequence[str | None]
        if self._devices:
            choices = [self._devices]
        elif host is None:
            choices = [None]
        elif host.platform == "cpu":
            choices = [",".join(host.devices), None]
        else:
            choices = ["auto", None]
        key = (failure.run.id, Path(failure.file).parent, tuple(choices))
        if key not in self._suites:
            self._suites[key] = self._ask_pytest(failure, checkout, recorded, choices)
        suite = self._suites[key]
        pool = suite.pool
        here = pool.combinable_ids if len(failure.stay.devices) > 1 else pool.ids
        of_run = tuple(name for name in here if host and name in host.devices)
        is_enough = len(of_run) >= len(failure.stay.devices) and not self._devices
        return suite, of_run if is_enough else here

    def _ask_pytest(
        self,
        failure: Failure,
        checkout: Checkout,
        recorded: Recorded,
        choices: Sequence[str | None],
    ) -> Suite:
        """With the first of the ``choices`` of devices that this machine has."""
        paths = [str(checkout.rootdir), str(checkout.rootdir / failure.file)]
        options = chain.from_iterable(recorded.options)
        words = ["pytest", *(word for word in options if word != "--ci-standalone"), *paths]
        if self._lock_folder:
            words.append(f"--ci-lock-dir={self._lock_folder.absolute()}")
        for devices in choices:
            stem = self._folder / f"suite{next(self._numbers)}"
            report = stem.with_suffix(".report")
            pinning = [f"--ci-devices={devices}", "--ci-no-widen"] if devices else []
            call = Call([*words, *pinning], Script(report=str(report)), checkout, stem)
            try:
                call.wait(TIME_TO_START)
            finally:
                call.terminate()
            if report.exists():
                suite: Suite = pickle.loads(report.read_bytes())
                return suite
        raise CiResultsError(f"pytest does not start in this checkout: {call.complaint()}")
