"""The pytest calls of an inquiry: their words, their processes, and what they have recorded."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ..results.appending import read_runs
from ..results.journal.lines import journal_path
from ..results.records import Run
from ..util.errors import CiResultsError
from .checkout import Checkout
from .script import PLUGIN, SCRIPT_VARIABLE, Script

TIME_TO_STOP = 25.0  # a terminated run ends within 20 s

# As in a pytest that a test starts, our options in the ini file or PYTEST_ADDOPTS do not count.
_AS_A_CHILD = {"PYTEST_CIRESULTS_PARENT": json.dumps({"files": [], "locks": True})}


def _way_into_pytest(as_module: bool) -> list[str]:
    """Only ``-m`` puts the current directory on ``sys.path``."""
    package = find_spec("pytest")
    assert package
    assert package.origin
    return ["-m", "pytest"] if as_module else [str(Path(package.origin).with_name("__main__.py"))]


class Call:
    """One pytest. The names of all files that it writes begin with ``stem``."""

    def __init__(
        self,
        words: Sequence[str],
        script: Script,
        checkout: Checkout,
        stem: Path,
        hash_seed: int | None = None,
    ) -> None:
        """``words`` begin with ``pytest`` or with a launcher."""
        self._is_terminated = False
        self._log = stem.with_suffix(".txt")
        self._csv = stem.with_suffix(".csv")
        script_path = stem.with_suffix(".script")
        script_path.write_bytes(pickle.dumps(script))
        if words[0] == "pytest":
            words = [sys.executable, *_way_into_pytest(checkout.is_importable), *words[1:]]
        own = ["-p", PLUGIN, f"--ci-csv={self._csv}", f"--basetemp={stem}.temp", "--color=no"]
        environment = {**os.environ, **_AS_A_CHILD, SCRIPT_VARIABLE: str(script_path)}
        if hash_seed is not None:
            environment["PYTHONHASHSEED"] = str(hash_seed)
        try:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [*words, *own],
                    cwd=checkout.directory,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C must not look like a result
                )
        except (OSError, ValueError) as error:
            raise CiResultsError(f"cannot start {words[0]}: {error}") from error

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def terminate(self) -> None:
        """Only once, since pytest may be writing its results by the second time."""
        if not self._is_terminated:
            self._is_terminated = True
            self._process.terminate()

    def wait(self, seconds: float = TIME_TO_STOP) -> None:
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def recorded(self) -> Run | None:
        runs = read_runs(journal_path(self._csv))
        return runs[-1] if runs else None

    def complaint(self) -> str:
        """The line of its output that best tells why it has run nothing."""
        lines = self._log.read_text(errors="replace").splitlines()
        errors = [
            line for line in lines if line.startswith(("ERROR:", "E  ")) or ": error: " in line
        ]
        telling = [line for line in errors if "usage:" not in line] or list(
            filter(str.strip, lines)
        )
        return telling[-1].removeprefix("ERROR:").removeprefix("E  ").strip("= ") if telling else ""
