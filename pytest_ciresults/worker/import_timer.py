"""Finding out which imports a new process spends its start-up in."""

from __future__ import annotations

import sys
import sysconfig
import threading
from collections import defaultdict
from types import FrameType

from ..util.clock import now

INTERVAL = 0.02

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class ImportTimer:
    """Samples the main thread's stack from another thread, and leaves the import system alone."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._sample, args=[threading.get_ident()], name="ciresults-imports", daemon=True
        )
        self._thread.start()

    def _sample(self, main_thread: int) -> None:
        last = now()
        while not self._stopped.wait(INTERVAL):
            before = last
            last = now()
            if package := _package_being_imported(sys._current_frames().get(main_thread)):
                self._seconds[package] += last - before

    def stop(self) -> dict[str, float]:
        """Seconds by package."""
        self._stopped.set()
        self._thread.join()
        return dict(self._seconds)


def _package_being_imported(frame: FrameType | None) -> str | None:
    """The outermost installed package, or else the project's outermost that holds no tests."""
    installed = ""
    own = ""
    while frame:
        module = frame.f_globals.get("__name__", "")
        file = frame.f_code.co_filename
        # pytest rewrites test files and conftest.py, and leaves that name in them.
        is_candidate = frame.f_code.co_name == "<module>" and "@pytest_ar" not in frame.f_globals
        if is_candidate and not module.startswith(("__", "test", "conftest", "pytest")):
            if "-packages/" in file:
                installed = module
            elif not file.startswith((_STANDARD_LIBRARY, "<")):
                own = module
        frame = frame.f_back
    return (installed or own).partition(".")[0] or None
